"""The version is in the name of every entry, so what another version has cached is never found."""

import struct

import arrowfeed as af
import xxhash
from storage_support import Web
from support import entries
from tokenizers import Tokenizer, models


def entry_name(layout, version, *parts):
    """All names start from the same two numbers. A download's is the one whose other parts are simple to state."""
    texts = (text.encode() for text in (version, *parts))
    return xxhash.xxh3_128_hexdigest(struct.pack("<Q", layout) + b"".join(struct.pack("<Q", len(t)) + t for t in texts))


def test_an_entry_of_another_release_or_layout_is_made_again(tmp_path, cache, no_credentials, monkeypatch):
    def tokenizer(number):
        return Tokenizer(models.WordLevel({"?": 0, "word": number}, unk_token="?")).to_str()

    def first_id():
        return af.from_dict({"text": ["word"]}).map(ids=af.text.tokenize("text", "some/model"))[0]["ids"][0]

    served = tmp_path / "some/model/resolve/main/tokenizer.json"
    served.parent.mkdir(parents=True)
    served.write_text(tokenizer(1))
    with Web(tmp_path) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.endpoint)
        monkeypatch.setenv("HF_HOME", str(no_credentials))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        assert first_id() == 1
        download = ("download", f"{hub.endpoint}/{served.relative_to(tmp_path)}")
        [layout] = [layout for layout in range(100) if entry_name(layout, af.__version__, *download) in entries(cache)]
        own = entry_name(layout, af.__version__, *download)
        assert layout > 2, "layout 2 has indices without checksums, and wrong results of queries"
        served.write_text(tokenizer(2))
        assert first_id() == 1, "an entry of this version is used"

        others = [(layout, "0.0.0"), (layout - 1, af.__version__), (layout + 1, af.__version__)]
        for number, other in enumerate(others, 2):
            (cache / "entries" / own).rename(cache / "entries" / entry_name(*other, *download))
            served.write_text(tokenizer(number))
            assert first_id() == number
