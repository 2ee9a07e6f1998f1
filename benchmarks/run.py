"""Run the benchmarks and print their tables. The peers are installed under .peers/ on first use."""

import argparse

import survey
import torch
import versus

SECTIONS = {
    "sampling": versus.sampling,
    "kernels": versus.kernels,
    "control_variate": versus.control_variate,
    "functions": survey.functions,
    "commands": survey.commands,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print(
        f"torch {torch.__version__}, {torch.get_num_threads()} threads, device {arguments.device}"
    )
    for name in arguments.only:
        SECTIONS[name](arguments.device)
