"""Measures the device stage on a real GPU, each job beside its peer and against its target.

It needs torch, torchvision, torchaudio, tokenizers and Pillow. The jobs on photos and text need ARROWFEED_TEST_DATA.
"""

import argparse
import sys

import arrowfeed as af
import torch
from device_arrays import mnist, table, upload
from device_media import audio, decoding, scaling
from device_training import gpt, resnet

JOBS = {job.__name__: job for job in (upload, mnist, table, audio, scaling, decoding, resnet, gpt)}
VERDICTS = {True: "met", False: "SHORT", None: ""}


def main() -> None:
    jobs = "\n".join(f"{name:9} {job.__doc__}" for name, job in JOBS.items())
    parser = argparse.ArgumentParser(description=f"{__doc__}\n{jobs}", formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", help="by default all")
    chosen = parser.parse_args().jobs or list(JOBS)
    if unknown := set(chosen) - set(JOBS):
        parser.error(f"there is no job {min(unknown)}")
    if not torch.cuda.is_available():
        sys.exit("error: PyTorch finds no GPU, and these figures mean nothing without one")
    if not af._native.OPTIMISED:
        sys.exit("error: this is a debug build of arrowfeed; install a release build")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, arrowfeed {af.__version__}")
    for name in chosen:
        for figure in JOBS[name]():
            print(f"{figure.name:38} {VERDICTS[figure.is_met]:6}{figure.text}", flush=True)


if __name__ == "__main__":
    main()
