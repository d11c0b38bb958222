"""Between Python objects and `arrow.json`, the type of the parts of a chat that a struct would change.

A template prints the arguments of a tool call as it gets them, and asks whether a message has a key. A struct would
give each object the keys, the order and the kind of number of all the others.
"""

import copyreg
import json
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import DataError
from ._exact_values import exact_array
from ._types import (
    EXTENSION_METADATA,
    EXTENSION_NAME,
    LIST_CLASSES,
    TEXT_TYPES,
    decoded_type,
    is_list,
    storage_type,
    unified,
)

# None stands for a conversion that changes nothing, which most types need.
_Convert = Callable[[Any], Any] | None

# On a member of a message: whether its null stands for an absent key or for None.
_NULL_MEANS = b"arrowfeed.null_means"
_MARKED = pa.field("", pa.string(), metadata={EXTENSION_NAME: b"arrow.json", EXTENSION_METADATA: b""})
_SCALARS = (str, int, float)
_SEQUENCES = (list, tuple)
_TEXT_OR_NONE = (str, type(None))
# No chat is looked for below this depth, so that a value that holds itself is left for the caller to refuse.
_MAX_DEPTH = 8


def reduce_type(field: pa.Field) -> tuple[Callable[[bytes], pa.DataType], tuple[bytes]]:
    """What pickles the type of a field, for the extension types that pyarrow cannot pickle."""
    return _read_type, (bytes(pa.schema([field]).serialize()),)


def _read_type(serialised: bytes) -> pa.DataType:
    return pa.ipc.read_schema(pa.py_buffer(serialised)).field(0).type


# pyarrow 18 reads the type, but can neither make it nor pickle it.
JSON = _read_type(*reduce_type(_MARKED)[1])
if not hasattr(pa, "json_"):
    copyreg.pickle(pa.BaseExtensionType, lambda type_: reduce_type(pa.field("", type_)))


def is_json(field: pa.Field) -> bool:
    """Whether the field has the extension type, or the metadata that stands for it."""
    if isinstance(type_ := field.type, pa.BaseExtensionType):
        return bool(type_.extension_name == "arrow.json")
    return bool((field.metadata or {}).get(EXTENSION_NAME) == b"arrow.json")


def holds_json(field: pa.Field) -> bool:
    """Whether the field is JSON, or has JSON at any depth."""
    return is_json(field) or any(map(holds_json, _children(field.type)))


def holds_chat(type_: pa.DataType) -> bool:
    """Whether this is a list of structs that are messages or tools, or has one at any depth."""
    return _is_chat(type_) or any(holds_chat(child.type) for child in _children(type_))


def is_conversation(type_: pa.DataType) -> bool:
    """Whether this is a list of structs that are messages."""
    return isinstance(type_, LIST_CLASSES) and _is_message(type_.value_type)


def fits_json(field: pa.Field) -> bool:
    """Whether JSON can hold any value of the field."""
    type_ = field.type
    if isinstance(type_, (pa.StructType, *LIST_CLASSES)):
        return all(map(fits_json, _children(type_)))
    tests = (_is_text, pa.types.is_null, pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating)
    return is_json(field) or any(test(type_) for test in tests)


def is_serialisable(value: Any) -> bool:
    """Whether JSON can hold the value."""
    try:
        dumps(value)
    except (TypeError, ValueError):
        return False
    return True


def decoded(values: list[Any], field: pa.Field) -> list[Any]:
    """The result of `to_pylist` as a template gets it: JSON is parsed, and a chat's absent keys are left out."""
    decode = _decoder(field)
    try:
        return values if decode is None else list(map(decode, values))
    except json.JSONDecodeError as error:
        place = f'column "{field.name}"' if field.name else "a column"
        message = f"{place} has the type JSON, but holds {reprlib.repr(error.doc)} ({error}); repair it, or cast it"
        raise DataError(f"{message} to string", column=field.name or None) from None


def encoder(field: pa.Field, in_chat: bool = False) -> _Convert:
    """Undoes `decoded` for one value. It gives one of the `storage` type, and leaves a misfit as it is."""
    return _converter(field, in_chat, dumps, _struct_encoder, encoder)


def storage(field: pa.Field) -> pa.Field:
    """The field with text in the place of JSON, since pyarrow converts no Python value to a nested extension type."""
    if is_json(field):
        return pa.field(field.name, storage_type(field.type), field.nullable)
    return field.with_type(_with_children(field.type, map(storage, _children(field.type))))


def dumps(value: Any) -> str:
    """JSON text. Raises TypeError for what JSON cannot hold, such as bytes."""
    return _ENCODER.encode(value)


def to_array(values: list[Any], type_: pa.DataType) -> pa.Array:
    """The values as an array of the type that `type_of` found for them."""
    field = pa.field("", type_)
    encode = encoder(field)
    return pa.array(list(map(encode, values)) if encode else values, storage(field).type).view(type_)


def type_of(values: list[Any]) -> pa.DataType:
    """The type that pyarrow would find, but with JSON for tools and for the members of messages that need it."""
    present = [value for value in values if value is not None]
    if present and all(isinstance(value, dict) for value in present):
        return pa.struct({key: type_of(members) for key, members in _by_key(present).items()})
    if not present or not all(isinstance(value, list | tuple) for value in present):
        return exact_array(values).type
    items = [item for value in present for item in value if item is not None]
    if _are_messages(items):
        return pa.list_(pa.struct(_member(key, members, len(items)) for key, members in _by_key(items).items()))
    return pa.list_(JSON if any(map(_is_tool, items)) and is_serialisable(items) else type_of(items))


def needs_json(value: Any, depth: int = _MAX_DEPTH) -> bool:
    """Whether the value has tools, or messages with more than text and numbers, at any depth."""
    if isinstance(value, dict):
        members: Iterable[Any] = value.values()
    elif not isinstance(value, _SEQUENCES) or not value or isinstance(value[0], _SCALARS) or _are_plain_messages(value):
        return False
    elif _are_messages(value) or any(map(_is_tool, value)):
        return True
    else:
        members = value
    return depth > 0 and any(needs_json(member, depth - 1) for member in members if not isinstance(member, _SCALARS))


def is_plain(array: pa.Array | pa.ChunkedArray) -> bool:
    """Whether the array that pyarrow made of some values shows that none of them `needs_json`."""
    if not is_conversation(array.type) or isinstance(array, pa.ChunkedArray):
        return not holds_chat(array.type)
    messages = array.flatten()
    is_flat = all(not member.null_count and not member.type.num_fields for member in messages.flatten())
    return is_flat and _is_text(messages.type.field("content").type)


def loosened(type_: pa.DataType) -> pa.DataType:
    """The type with JSON wherever `type_of` could call for it, so that it holds the values after an edit too."""

    def member(field: pa.Field) -> pa.Field:
        is_scalar = not (is_json(field) or pa.types.is_nested(field.type) or _NULL_MEANS in (field.metadata or {}))
        return field if is_scalar or not fits_json(field) else _json_member(field.name)

    if is_conversation(type_):
        message = pa.struct(map(member, type_.value_type))
        return _with_children(type_, [type_.value_field.with_type(message)])
    if _is_chat(type_) and fits_json(type_.value_field):
        return _with_children(type_, [type_.value_field.with_type(JSON)])
    return _with_children(type_, (child.with_type(loosened(child.type)) for child in _children(type_)))


def merged(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """A type that holds the values of two results of `type_of` or `loosened`."""
    if pa.types.is_null(one) or pa.types.is_null(other):
        return other if pa.types.is_null(one) else one
    if JSON in (one, other):
        return JSON
    if isinstance(one, LIST_CLASSES) and isinstance(other, LIST_CLASSES):
        return pa.list_(merged(one.value_type, other.value_type))
    if pa.types.is_struct(one) and pa.types.is_struct(other):
        types = _by_key([{field.name: field.type for field in type_} for type_ in (one, other)])
        if _is_message(one) and _is_message(other):
            return pa.struct(_merged_member(key, both[0], both[-1]) for key, both in types.items())
        return pa.struct({key: merged(both[0], both[-1]) for key, both in types.items()})
    if _is_text(one) and _is_text(other):
        return one
    return unified(one, other)


def _member(key: str, values: list[Any], messages: int) -> pa.Field:
    """The field for one key of these many messages.

    In a plain field, a null stands for None in `content` and for an absent key elsewhere. JSON holds both.
    """
    classes = set(map(type, values))
    keeps_nulls = len(values) == messages if key == "content" else type(None) not in classes
    classes.discard(type(None))
    # Integers beside floats become floats, which matters only in what a template prints.
    is_one_kind = len(classes) <= 1 or (classes == {int, float} and key != "content")
    is_scalar = keeps_nulls and is_one_kind and all(issubclass(class_, (*_SCALARS, np.generic)) for class_ in classes)
    return pa.field(key, type_of(values)) if is_scalar or not is_serialisable(values) else _json_member(key)


def _merged_member(key: str, one: pa.DataType, other: pa.DataType) -> pa.Field:
    try:
        type_ = merged(one, other)
    except pa.ArrowException:
        type_ = JSON
    rounds_content = key == "content" and pa.types.is_floating(type_) and any(map(pa.types.is_integer, (one, other)))
    return _json_member(key) if type_ == JSON or rounds_content else pa.field(key, type_)


def _json_member(key: str) -> pa.Field:
    return pa.field(key, JSON, metadata={_NULL_MEANS: b"absent"} if key == "content" else None)


def _converter(
    field: pa.Field,
    in_chat: bool,
    of_json: Callable[[Any], Any],
    of_struct: Callable[[pa.StructType, bool], _Convert],
    of_child: Callable[[pa.Field, bool], _Convert],
) -> _Convert:
    type_ = field.type
    if is_json(field):
        return lambda value: None if value is None else of_json(value)
    if isinstance(type_, pa.StructType):
        return of_struct(type_, in_chat)
    if isinstance(type_, pa.MapType):
        if (entry := of_child(type_.item_field, in_chat)) is not None:
            return lambda pairs: pairs and [(key, entry(value)) for key, value in _pairs(pairs)]
    elif is_list(type_) and (item := of_child(type_.value_field, in_chat or _is_chat(type_))) is not None:
        return lambda items: list(map(item, items)) if isinstance(items, list | tuple | np.ndarray) else items
    return None


def _decoder(field: pa.Field, in_chat: bool = False) -> _Convert:
    return _converter(field, in_chat, json.loads, _struct_decoder, _decoder)


def _struct_decoder(type_: pa.StructType, in_chat: bool) -> _Convert:
    members = {field.name: decode for field in type_ if (decode := _decoder(field, in_chat))}
    optional = _optional_keys(type_) if in_chat else []

    def decode_struct(value: dict[str, Any] | None) -> dict[str, Any] | None:
        if value is not None:
            for key in optional:
                if value[key] is None:
                    del value[key]
            value.update({key: decode(value[key]) for key, decode in members.items() if key in value})
        return value

    return decode_struct if members or optional else None


def _struct_encoder(type_: pa.StructType, in_chat: bool) -> _Convert:
    members = {field.name: encode for field in type_ if (encode := encoder(field, in_chat))}
    absent = dict.fromkeys(_optional_keys(type_) if in_chat else [])
    # Where Arrow's null stands for an absent key, None is JSON's own.
    members |= {field.name: dumps for field in type_ if field.name in absent and is_json(field)}

    def encode_struct(value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        return {**absent, **value, **{key: encode(value[key]) for key, encode in members.items() if key in value}}

    return encode_struct if members or absent else None


def _optional_keys(type_: pa.StructType) -> list[str]:
    """The members whose null stands for an absent key, by the rule of the native `chat`."""
    always = ("role", "content") if _is_message(type_) else ()
    notes = {field.name: (field.metadata or {}).get(_NULL_MEANS) for field in type_}
    return [key for key, note in notes.items() if note == b"absent" or (note is None and key not in always)]


def _is_message(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.StructType) and min(map(type_.get_field_index, ("role", "content"))) >= 0


def _is_chat(type_: pa.DataType) -> bool:
    if not isinstance(type_, LIST_CLASSES) or not isinstance(item := type_.value_type, pa.StructType):
        return False
    return _is_message(item) or _is_tool(
        {field.name: {} if pa.types.is_struct(field.type) or is_json(field) else None for field in item}
    )


def _is_tool(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    schema = item.get("parameters", item.get("input_schema")) if "name" in item else None
    return isinstance(item.get("function", schema), dict)


def _are_messages(items: Sequence[Any]) -> bool:
    return all(isinstance(item, dict) and "role" in item for item in items) and any("content" in item for item in items)


def _are_plain_messages(items: Sequence[Any]) -> bool:
    for item in items:
        if not isinstance(item, dict) or "role" not in item or not isinstance(item.get("content", 0), _TEXT_OR_NONE):
            return False
        if len(item) > 2 and not all(isinstance(item[key], _SCALARS) for key in item if key != "content"):
            return False
    return True


def _is_text(type_: pa.DataType) -> bool:
    return decoded_type(type_) in TEXT_TYPES


def _builtin(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufUO":
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_builtin)


def _pairs(pairs: Any) -> Any:
    return pairs.items() if isinstance(pairs, Mapping) else pairs


def _by_key(objects: list[dict[str, Any]]) -> dict[str, list[Any]]:
    members: dict[str, list[Any]] = {}
    for each in objects:
        for key, value in each.items():
            members.setdefault(key, []).append(value)
    return members


def _children(type_: pa.DataType) -> list[pa.Field]:
    if isinstance(type_, pa.MapType):
        return [type_.item_field]
    if isinstance(type_, pa.StructType):
        return list(type_)
    return [type_.value_field] if is_list(type_) else []


def _with_children(type_: pa.DataType, children: Iterable[pa.Field]) -> pa.DataType:
    if isinstance(type_, pa.StructType):
        return pa.struct(children)
    if isinstance(type_, pa.MapType):
        return pa.map_(type_.key_field, *children, keys_sorted=type_.keys_sorted)
    if isinstance(type_, pa.FixedSizeListType):
        return pa.list_(*children, type_.list_size)
    makers = {pa.ListType: pa.list_, pa.LargeListType: pa.large_list}
    makers |= {pa.ListViewType: pa.list_view, pa.LargeListViewType: pa.large_list_view}
    return makers[type(type_)](*children) if type(type_) in makers else type_
