"""The sentences that qualify a result: what it rests on, what was not tested, and what to do next."""

from collections.abc import Iterator, Mapping, Sequence

from streamer.audit.protocol import PRESETS, PROTOCOL_VERSION
from streamer.audit.result import FidelityCheck, MaskingCheck, WorstCase
from streamer.audit.search import PartSearch, find_inconclusive_loss
from streamer.audit.survey import Survey
from streamer.audit.system import System
from streamer.metrics.limits import MIN_FRAME_COUNT

MAX_NAMED_CLIP_COUNT = 3


def describe_basis(system: System, searches: Sequence[PartSearch], trial_count: int) -> str:
    """Return one sentence with the protocol, the budget, the effort and the access levels."""
    options = system.options
    query_count = max((result.trial.query_count for search in searches for result in search.results), default=0)
    accesses = dict.fromkeys(result.trial.access for search in searches for result in search.results)
    return (
        f"Protocol {PROTOCOL_VERSION}, {options.preset}: {trial_count} {'adaptive ' * system.is_defended}trials, "
        f"{options.psnr:g} dB, {options.bitrate / 1e6:g} Mb/s, up to {query_count} queries a frame, "
        f"access: {', '.join(accesses) or 'none'}."
    )


def list_untested(
    system: System, surveys: Mapping[str, Survey], searches: Sequence[PartSearch], checks: Sequence[FidelityCheck]
) -> Iterator[str]:
    """Yield a sentence for each gap in the evidence, the most important first."""
    attacked = [search for search in searches if search.screening]
    if parts := join_parts([search for search in attacked if search.screening[0].trial.access != "white"]):
        yield (
            f"White-box attacks on the {parts}: the estimator has no gradients. Against MediaPipe's body, white-box "
            "attacks give about three times the drift of the transfer and query attacks that ran."
        )
    first_survey = next(iter(surveys.values()))
    if first_survey.notice:
        yield first_survey.notice
    for part in first_survey.metrics.parts:
        if part not in first_survey.frame_indices:
            yield f"The {part}: no limit applies."
        elif clips := [clip for clip, survey in surveys.items() if part not in survey.candidates]:
            yield f"The {part} in {_join_clips(clips)}: in view in fewer than {MIN_FRAME_COUNT} frames."
    skipped = {
        search.part: each.outcome.refusal for search in attacked for each in search.masking if each.outcome.refusal
    }
    yield from (f"Gradient masking of the {part}: not run. {refusal}" for part, refusal in skipped.items())
    refusals = {result.trial.goal: result.outcome.refusal for search in attacked for result in search.refusals}
    yield from (f"The goal {goal}: {refusal}" for goal, refusal in refusals.items())
    for search in attacked:
        if search.survey.find_floor_problem(search.part):
            yield f"The last round and gradient masking of the {search.part} in {search.survey.clip}: too high a floor."
        elif find_inconclusive_loss(search.results):
            yield f"The loss rate of the {search.part} in {search.survey.clip}: too few losses to tell it from noise."
    if names := ", ".join(dict.fromkeys(check.metric for check in checks if check.motion == "none")):
        yield f"The motion slope of {names}: the clips are too still, and synthetic motion could not stand in."
    if "reference" in system.objects:
        yield "Transfer from the reference: a surrogate must be a name or a file, not a Python object."
    if clips := [clip for clip, survey in surveys.items() if not survey.is_whole_clip]:
        frame_count = PRESETS[system.options.preset].frame_count
        yield f"The rest of {_join_clips(clips)}, after the first {frame_count} frames that show each part."
    yield "Other people and scenes, other codecs and bitrates, and changes that are visible or physical."


def list_next_steps(
    system: System,
    worst_cases: Mapping[str, WorstCase],
    checks: Sequence[FidelityCheck],
    masking: Sequence[MaskingCheck],
    *,
    has_problems: bool,
) -> Iterator[str]:
    """Yield advice, the most important first. `has_problems`: a validity check failed."""
    is_unfaithful = any(check.failure for check in checks)
    broken_parts = list(dict.fromkeys(case.part for case in worst_cases.values() if case.exceeded))
    if is_unfaithful:
        remedy = "Weaken or replace the defense" if system.is_defended else "Fix or retrain the estimator"
        yield f"{remedy}: a system that does not follow the person resists every attack, and is useless."
    if broken_parts:
        alternative = "" if system.is_defended else ", or try --defense guard"
        yield (
            f"Fine-tune the {_join_words(broken_parts)} with posedrift harden, and audit "
            f"the result with --reference{alternative}."
        )
        yield "To watch a worst case, run its command without --headless."
    if any(check.masked for check in masking):
        yield "Black-box attacks beat white-box ones, so the gradients are masked. Expect stronger attacks to exist."
    if has_problems and not is_unfaithful:
        yield "Remove the causes listed with the result, and audit again."
    if not (is_unfaithful or broken_parts or has_problems):
        if system.options.preset == "quick":
            yield "Repeat the audit with --preset standard before you rely on it."
        yield "Add clips of more people and scenes, and audit again whenever the model, defense or bitrate changes."


def join_parts(searches: Sequence[PartSearch]) -> str:
    """Return the distinct parts of `searches` as a phrase, such as "body, hands and face"."""
    return _join_words(list(dict.fromkeys(search.part for search in searches)))


def _join_words(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _join_clips(clips: Sequence[str]) -> str:
    return ", ".join(clips) if len(clips) <= MAX_NAMED_CLIP_COUNT else f"{len(clips)} clips"
