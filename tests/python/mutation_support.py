"""Seeded damage to a file, and a sweep over it that runs in a process of its own.

$ARROWFEED_TEST_MUTATIONS sets how many damaged copies of each sample are tried.
"""

import os
import pickle
import random
import re
import resource
import sys
import warnings
from pathlib import Path

import arrowfeed as af

COUNT = int(os.environ.get("ARROWFEED_TEST_MUTATIONS", 60))
# No sample needs a tenth of this, so an allocation that trusts a damaged length aborts the process.
MOST_MEMORY = 1 << 30
EXTREMES = [b"\0", b"\x7f", b"\x80", b"\xff", b"\xff" * 2, b"\xff" * 4, b"\xff" * 8, bytes(4), b"\xff\xff\xff\x7f"]
EXTREMES += [b"\x7f\xff\xff\xff"]
NUMBERS = [b"0", b"-1", b"1e999", b"0.5", b"2147483648", b"4294967295", b"9223372036854775807", b"9" * 25, b"null"]


def mutated(content, draws):
    """Lengths and counts lie mostly near the ends of a file, so half of the changes go there."""
    content = bytearray(content)
    for _ in range(draws.choice([1, 1, 2, 4])):
        size = len(content) or 1
        at = draws.choice([draws.randrange(size)] * 3 + [draws.randrange(160)] * 2 + [~draws.randrange(160)]) % size
        kind = draws.choice(["bit", "bit", "extreme", "extreme", "extreme", "number", "copy", "remove", "cut"])
        if kind == "bit":
            content[at : at + 1] = [byte ^ 1 << draws.randrange(8) for byte in content[at : at + 1]]
        elif kind == "extreme":
            new = draws.choice(EXTREMES)
            content[at : at + len(new)] = new
        elif kind == "number":
            content[at:] = re.sub(rb"\d+", draws.choice(NUMBERS), content[at:], count=1)
        elif kind == "copy":
            content[at:at] = content[draws.randrange(size) :][: draws.randint(1, 40)]
        elif kind == "remove":
            del content[at : at + draws.randint(1, 8)]
        else:
            del content[at:]
    return bytes(content)


def sweep(job):
    """Prints the path of each damaged copy before reading it, so that the last line names the one that crashed."""
    folder = Path(job).parent
    read, samples = pickle.loads(Path(job).read_bytes())
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    for name, content in samples.items():
        path, draws, refused = folder / name, random.Random(name), 0
        path.write_bytes(content)
        read(path, draws).validate(full=True)
        for number in range(COUNT):
            path.unlink()  # Never in place, as the old file may still be mapped.
            path.write_bytes(mutated(content, draws))
            print(path, number, file=sys.stderr, flush=True)
            try:
                read(path, draws).validate(full=True)
            except af.Error as error:
                assert not isinstance(error, af.InternalError), error
                refused += 1
        assert refused, f"no damage to {name} was noticed"
        path.unlink()
        path.write_bytes(content)
