"""Run the benchmarks and print their tables. The peers are installed under .peers/ on first use."""

import argparse
import platform
import re
import sys
import time
from pathlib import Path

import commands
import empirical
import modules
import numba
import survey
import torch
import versus
from llvmlite import binding
from timing import Settings

from nngp_torch.workers import device_name, pick_device

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
# A section is a function from `Settings` to Markdown. Its name marks its place in the page.
SECTIONS = {
    "sampling": versus.sampling,
    "sampled_ntk": versus.sampled_ntk,
    "kernels": versus.kernels,
    "layer_sampling": versus.layer_sampling,
    "layer_kernels": versus.layer_kernels,
    "empirical_ntk": empirical.empirical_ntk,
    "modules": modules.modules,
    "statistics": survey.statistics,
    "control_variate": survey.control_variate,
    "cliffs": survey.cliffs,
    "functions": survey.functions,
    "commands": commands.commands,
}
ON_A_GPU = ["sampling", "sampled_ntk", "kernels", "layer_sampling", "control_variate"]


def machine(settings):
    processor = f"{platform.machine()} ({binding.get_host_cpu_name()})"
    instructions = torch.backends.cpu.get_cpu_capability()
    gpu = "" if settings.device == "cpu" else f"{device_name(pick_device(settings.device))}, and "
    return (
        f"Measured on {gpu}{torch.get_num_threads()} threads of {processor} with {instructions}; "
        f"torch {torch.__version__}, numba {numba.__version__}."
    )


def write(name, text):
    """Between <!-- name --> and <!-- end -->, or at the page's end if it has no such place."""
    page, marker = PAGE.read_text(), f"<!-- {name} -->"
    block = f"{marker}\n\n{text}\n\n<!-- end -->"
    page, found = re.subn(f"{marker}.*?<!-- end -->", lambda _: block, page, flags=re.DOTALL)
    PAGE.write_text(page if found else f"{page}\n{block}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS)
    parser.add_argument("--device", default="cpu")
    purpose = parser.add_mutually_exclusive_group()
    purpose.add_argument(
        "--write", action="store_true", help="put the tables in docs/benchmarks.md"
    )
    purpose.add_argument("--quick", action="store_true", help="tiny jobs, to see that it all runs")
    arguments = parser.parse_args()
    settings, texts = Settings(arguments.device, arguments.quick), []
    on_gpu = settings.device != "cpu"
    names = arguments.only or (ON_A_GPU if on_gpu else SECTIONS)
    for name, section in {"machine": machine, **{name: SECTIONS[name] for name in names}}.items():
        began = time.perf_counter()
        texts.append(section(settings))
        print(f"{name} ({time.perf_counter() - began:.0f} s)\n\n{texts[-1]}\n", flush=True)
        if arguments.write:
            write(f"cuda {name}" if on_gpu else name, texts[-1])
    if any(versus.DIFFERS in text for text in texts):
        sys.exit("A peer's result differs from ours; see the tables.")


if __name__ == "__main__":
    main()
