"""Textbook models written as their books write them, each with an oracle that does not use the package.

Run ``python -m benchmarks.textbook [prefix ...]`` to ask every question at default settings. The error of a mean is
in posterior sd, if the sd is asked for too; all others are relative. A case is "right" within 2%. Beyond that it is
"warned" if a warning came, and otherwise "off" within 5% or "silently wrong". The reported error is the largest in
`diagnostics_`, in its units: it does not bound the relative error of a far tail.

Each case runs in a process of its own, so its first question pays for all set-up. Peak memory is that of the
process, oracle included.
"""

import multiprocessing
import resource
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import textbook_bayesian, textbook_reliability, textbook_risk
from benchmarks.classic_networks import build
from benchmarks.measure import timed
from pgmpy_motbf import HybridBayesianNetwork, VariableElimination

CASES = dict(sorted((textbook_bayesian.CASES | textbook_reliability.CASES | textbook_risk.CASES).items()))
VERDICTS = ("silently wrong", "refused", "warned", "off", "right")  # the worst first
RIGHT, OFF = 0.02, 0.05
PATIENCE = 120  # seconds on the clock for a case: its oracle, its questions, and the same after loading


class Answer(NamedTuple):
    """What a question got. A refusal has no values, and its reason among the messages."""

    values: dict | None
    error: float
    route: str
    reported_error: float
    seconds: float
    messages: list

    @property
    def verdict(self):
        if self.values is None:
            return "refused"
        if self.error < RIGHT:
            return "right"
        if self.messages:
            return "warned"
        return "off" if self.error < OFF else "silently wrong"


class Result(NamedTuple):
    """A case's answers. If the model cannot be saved, `file_bytes` and `same_when_loaded` are None."""

    answers: list
    file_bytes: int | None
    same_when_loaded: bool | None
    peak_bytes: int

    @property
    def verdict(self):
        return min((answer.verdict for answer in self.answers), key=VERDICTS.index)

    @property
    def slowest(self):
        return max(answer.seconds for answer in self.answers)


def worst_error(found, expected):
    units = {name: abs(value) or 1 for name, value in expected.items()}
    if "sd" in expected:
        units["mean"] = expected["sd"]
    return np.max([abs(found[name] - value) / units[name] for name, value in expected.items()])


def ask(model, question):
    def attempt():
        try:
            inference = VariableElimination(model)
            return question.ask(inference), inference.diagnostics_
        except (ValueError, MemoryError) as refusal:
            return None, refusal

    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        (values, report), seconds = timed(attempt)
    if values is None:
        return Answer(None, np.nan, "none", np.nan, seconds, [repr(report)])
    messages = [str(warning.message) for warning in warned]
    return Answer(
        values, worst_error(values, question.expected), report.method, report.error, seconds, messages
    )


def reloaded(model):
    """Return the model after a trip through a file, and the file's bytes; or two Nones if it cannot be saved."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.motbf")
        try:
            model.save(path)
        except ValueError:
            return None, None
        return HybridBayesianNetwork.load(path), path.stat().st_size


def judge(name):
    cpds, questions = CASES[name]()
    model = build(*cpds)
    answers = [ask(model, question) for question in questions]
    loaded, file_bytes = reloaded(model)
    same = None
    if loaded is not None:
        same = all(
            ask(loaded, question).values == answer.values for question, answer in zip(questions, answers)
        )
    return Result(answers, file_bytes, same, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def describe(name, result):
    answers = result.answers
    routes = "+".join(sorted({answer.route for answer in answers}))
    error, reported = np.max([(answer.error, answer.reported_error) for answer in answers], axis=0)
    saved = "cannot be saved" if result.file_bytes is None else f"{result.file_bytes} bytes"
    if result.same_when_loaded is False:
        saved += ", answers differently when loaded"
    line = f"{name:33} {result.verdict:14} {error:7.1e} {routes:22} {reported:8.1e} {result.slowest:7.2f}  {saved}"
    return "\n    ".join([line, *dict.fromkeys(message for answer in answers for message in answer.messages)])


def summarise(results):
    seconds = [answer.seconds for result in results.values() for answer in result.answers]
    slowest = max(results, key=lambda name: results[name].slowest)
    saved = [result for result in results.values() if result.file_bytes is not None]
    print(
        f"{len(seconds)} questions: median {np.median(seconds):.3f} s, worst {max(seconds):.2f} s ({slowest})"
    )
    print(f"Peak memory: {max(result.peak_bytes for result in results.values()) / 1e6:.0f} MB")
    print(f"Saved: {len(saved)}, of which {sum(result.same_when_loaded for result in saved)} answer the same")
    print(f"Largest file: {max((result.file_bytes for result in saved), default=0)} bytes")
    if "a05_schools_centred" in results:
        print(f"Eight schools, centred: {results['a05_schools_centred'].slowest:.2f} s")


def main(prefixes):
    results, verdicts = {}, Counter()
    print(f"{'case':33} {'verdict':14} {'error':7} {'route':22} reported seconds  file", flush=True)
    for name in [name for name in CASES if name.startswith(prefixes)]:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            try:
                results[name] = pool.apply_async(judge, [name]).get(PATIENCE)
                verdict, line = results[name].verdict, describe(name, results[name])
            except multiprocessing.TimeoutError:
                verdict, line = "too slow", f"{name:33} too slow"
            except Exception as crash:
                verdict, line = "crashed", f"{name:33} crashed: {crash!r}"
        verdicts[verdict] += 1
        print(line, flush=True)
    print(f"\nVerdicts: {dict(verdicts)}")
    if results:
        summarise(results)


if __name__ == "__main__":
    main(tuple(sys.argv[1:]) or "")
