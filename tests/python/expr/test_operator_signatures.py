"""The wrappers state defaults and words for their readers. These must be the ones that the native registry declares."""

import inspect
import typing

import arrowfeed as af
import pytest
from arrowfeed._operators import native_value, registry

MODULES = {"audio": af.audio, "image": af.image, "random": af.random, "video": af.video, "volume": af.volume}
CHAINS = {"audio": af.audio.Audio, "image": af.image.Image, "video": af.image.Image, "volume": af.volume.Volume}
# Arrays are in memory already, so Python offers no limit on their size.
UNWRAPPED = {"image_from_array": {"max_pixels"}, "video_from_array": {"max_pixels"}}


def wrapper(name):
    prefix, _, rest = name.partition("_")
    places = [(MODULES.get(prefix), rest), (CHAINS.get(prefix), rest), (af.image, name), (af.text, name)]
    return af.text.encode if name == "encode_text" else next(getattr(*each) for each in places if hasattr(*each))


@pytest.mark.parametrize("name", [name for name in registry() if name != "length"])
def test_a_wrapper_agrees_with_the_registry(name):
    declared = {key: each for key, each in registry()[name].items() if key not in CHAINS}
    parameters = dict(inspect.signature(wrapper(name)).parameters)
    parameters.pop("self", None)
    if parameters.pop("options", None) is None:
        assert set(parameters) == set(declared) - UNWRAPPED.get(name, set())
    for key, parameter in parameters.items():
        default, expected = parameter.default, declared[key].get("default")
        if default is None:
            assert "default" in declared[key], key
        elif declared[key]["kind"] == "input" and default is not parameter.empty:
            assert [default] == expected, key
        elif default is not parameter.empty:
            assert native_value(key, declared[key], default) == expected, key
        annotation = eval(parameter.annotation, wrapper(name).__globals__)
        if typing.get_origin(annotation) is typing.Literal:
            assert set(typing.get_args(annotation)) == set(declared[key]["words"]), key
