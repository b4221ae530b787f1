"""What the warm start and the automaton's learning earn. Run it on an otherwise idle machine.

    uv run python -m tools.benchmarks.ablation [PHOTOGRAPH | VIDEO[:MIN_RADIUS]]...

Videos give the table of learning across frames; see across_frames.py. Otherwise it is of learning within one:
every search gets the same actions, rewards, measurement and masking, and only the choice of the next action differs.
Figures are means for a frame, and times are from the best of three rounds. The scenes are simulated; photographs
given as arguments make one more, for which there is no truth to score against.
"""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numba
import numpy as np

import lastream
from lastream.detection import finder, search
from lastream.detection.search import MAX_DRAWS, Workspace, accept, is_clear, is_hopeless, is_masked, try_action
from lastream.imaging.pyramid import Pyramid
from lastream.kernels.jit import step
from tools.benchmarks import across_frames
from tools.benchmarks.detector import Stream, simulate
from tools.benchmarks.scoring import Score

RANKING_DRAWS = 2


@step
def _test_in_order(
    pyramid: Pyramid, hints: np.ndarray, order: np.ndarray, marks: np.ndarray, workspace: Workspace, sample: bool
) -> None:
    """Sample each action until the automaton's own tests accept or reject it, then measure the accepted."""
    for index in order:
        action = workspace.actions[index]
        if is_masked(action, marks):
            continue
        while sample and action.draws < MAX_DRAWS and not (action.draws and (is_hopeless(action) or is_clear(action))):
            try_action(pyramid, action, workspace)
        if not (sample and is_hopeless(action)):
            accept(pyramid, action, hints, marks, workspace)


@numba.njit
def fixed_order(
    pyramid: Pyramid, hints: np.ndarray, count: int, marks: np.ndarray, workspace: Workspace, sample: bool, rank: bool
) -> None:
    """Go through the actions by prior or, with `rank`, by the result of a few samples of each."""
    merit = np.empty(count)
    for index in range(count):
        action = workspace.actions[index]
        for _ in range(RANKING_DRAWS * rank):
            if not (action.draws and is_hopeless(action)):
                try_action(pyramid, action, workspace)
        merit[index] = action.hits / max(action.trials, 1) if rank else action.prior
    _test_in_order(pyramid, hints, np.argsort(-merit), marks, workspace, sample)


SEARCHES: dict[str, Callable[..., None]] = {
    "automaton": search.search,
    "by prior, sequential test": lambda *arguments: fixed_order(*arguments, True, False),
    "by sampled reward, sequential test": lambda *arguments: fixed_order(*arguments, True, True),
    "by prior, measure all": lambda *arguments: fixed_order(*arguments, False, False),
}


def cluttered() -> Stream:
    """Washers seen through loose swarf: strokes and arcs of every size."""
    stream, rng = simulate("washers under swarf", 20, (8, 100), speed_px_per_frame=14), np.random.default_rng(0)
    for frame in stream.frames:
        for x, y, a, b, turn, sweep, level in rng.integers(
            [0, 0, 5, 5, 0, 40, 90], [1280, 720, 60, 60, 360, 130, 255], (900, 7)
        ).tolist():
            cv2.ellipse(frame, (x, y), (a, b), turn, 0, sweep, level, 1, cv2.LINE_AA)
    return stream


def streams() -> Iterator[tuple[Stream, tuple[bool, ...]]]:
    yield simulate("12 washers", 120, speed_px_per_frame=14), (True, False)
    yield simulate("70 touching washers", 60, parts_in_view=70, layout="touching"), (True, False)
    yield cluttered(), (False,)
    if paths := sys.argv[1:]:
        yield Stream(f"{len(paths)} photographs", [cv2.imread(path) for path in paths], None, (8, 400)), (False,)


def run(stream: Stream, warm: bool) -> tuple[np.ndarray, str]:
    """Rewards, measurements, search ms and total ms for a frame; and how good the result was."""
    detector, work, score, found = lastream.Detector(*stream.radii, warm_start=warm), np.zeros(4), Score(), 0
    for index, frame in enumerate(stream.frames):
        start = time.perf_counter()
        circles = detector.detect(frame)
        work += (*TALLY, detector.stage_ms["search"], 1e3 * (time.perf_counter() - start))
        TALLY[:] = 0
        found += len(circles)
        if stream.truth:
            score.add(circles, stream.truth[index], frame.shape)
    return work / len(stream.frames), f"F1 {score.f1:.3f}" if stream.truth else f"{found} circles"


TALLY = np.zeros(2)


def counted(method: Callable[..., None]) -> Callable[..., None]:
    def run_search(pyramid: Pyramid, hints: np.ndarray, count: int, marks: np.ndarray, workspace: Workspace) -> None:
        for name in ("rewards", "verifications", "hints_verified", "prediction_error_x", "prediction_error_y"):
            workspace.state[name] = 0
        method(pyramid, hints, count, marks, workspace)
        TALLY[:] += workspace.state["rewards"][0], workspace.state["verifications"][0]

    return run_search


def main() -> None:
    if videos := [path for path in sys.argv[1:] if not (Path(path).exists() and cv2.haveImageReader(path))]:
        across_frames.report(videos)
        return
    print("| Scene | Start | Search | Rewards | Measurements | Search ms | Frame ms | Result |\n" + "|---" * 8 + "|")
    for stream, starts in streams():
        for warm in starts:
            rounds: dict[str, list[tuple[np.ndarray, str]]] = {name: [] for name in SEARCHES}
            for name, method in list(SEARCHES.items()) * 3:
                finder.search = counted(method)
                rounds[name].append(run(stream, warm))
            for name, results in rounds.items():
                work, result = min(results, key=lambda result: result[0][3])
                figures = "{:.0f} | {:.0f} | {:.2f} | {:.2f}".format(*work)
                print(f"| {stream.name} | {'warm' if warm else 'cold'} | {name} | {figures} | {result} |", flush=True)


if __name__ == "__main__":
    main()
