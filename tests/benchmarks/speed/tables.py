"""The speed benchmark's Markdown tables."""

from dataclasses import dataclass

from tests.benchmarks.speed import BLENDER, COMMAND_LINE, INTERFACES, PYTHON, Case

_INTERFACE_TITLES = ("Python", "Command line", "Blender")


@dataclass(frozen=True)
class Row:
    case: Case
    frame_count: int
    current: dict  # the figures of each interface that was timed
    earlier: dict
    peers: dict

    def get_seconds(self, interface, is_earlier=False):
        return (self.earlier if is_earlier else self.current).get(interface, {}).get("seconds")


def print_times_heading(with_peers):
    peers = ("The paper's", "Floor") if with_peers else ()
    _print_heading("Job", "Frames", *_INTERFACE_TITLES, "GB", "Longest step", "Blender's own", *peers)


def print_times(row, with_peers):
    """An earlier release's time is in parentheses."""
    times = []
    for interface in INTERFACES:
        cell = "failed" if row.current.get(interface) == {} else _format_cell(row.get_seconds(interface))
        times.append(f"{cell} ({_format_cell(earlier)})" if (earlier := row.get_seconds(interface, True)) else cell)
    memory, blender = row.current.get(COMMAND_LINE, {}).get("memory"), row.current.get(BLENDER, {})
    peers = map(row.peers.get, ("paper", "floor")) if with_peers else ()
    _print_row(row.case.title, row.frame_count, *times, memory, blender.get("step"), blender.get("own"), *peers)


def print_ratios(rows):
    speedups = (f"Speed-up, {title}" for title in _INTERFACE_TITLES)
    _print_heading("Job", "Frames", *speedups, "Blender / (1.5 Python + 0.1 s)")
    for row in rows:
        python = row.get_seconds(PYTHON)
        ratios = [_divide(row.get_seconds(each, True), row.get_seconds(each)) for each in INTERFACES]
        ratios.append(_divide(row.get_seconds(BLENDER), python and 1.5 * python + 0.1))
        if any(ratios):
            _print_row(row.case.title, row.frame_count, *ratios)


def _divide(numerator, denominator):
    return numerator / denominator if numerator and denominator else None


def _format_cell(cell):
    if isinstance(cell, float):
        return f"{cell:,.{sum(cell < limit for limit in (99.5, 9.95, 0.0995))}f}"
    return "" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell


def _print_row(*cells):
    print("| " + " | ".join(map(_format_cell, cells)) + " |", flush=True)


def _print_heading(*cells):
    print()
    _print_row(*cells)
    print("|---" * len(cells) + "|")
