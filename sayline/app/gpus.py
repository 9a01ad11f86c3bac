"""Which cards `--gpus` means, and how a worker is kept to one of them. All of this blocks."""

import logging
from concurrent.futures import ThreadPoolExecutor

from sayline.preflight.cards import VISIBLE, chosen_cards
from sayline.preflight.checks import Preflight, Workload
from sayline.settings.options import UsageError

logger = logging.getLogger(__name__)

# The environment variables of each worker, by the worker's name.
Environments = dict[str, dict[str, str]]


def card_environments(gpus: str) -> Environments:
    try:
        return {f"gpu{index}": {VISIBLE: card} for index, card in chosen_cards(gpus).items()}
    except LookupError as error:
        raise UsageError(str(error)) from None


def fit_for(workload: Workload, cards: Environments) -> Environments:
    """Leaves out the cards that cannot run the workload. If none can, one stays for Piper."""

    def problem_of(name: str) -> str | None:
        problem = Preflight(workload, cards[name][VISIBLE]).card_problem()
        return problem.text if problem else None

    with ThreadPoolExecutor(len(cards)) as threads:
        problems = dict(zip(cards, threads.map(problem_of, cards), strict=True))
    if all(problems.values()):
        first = next(iter(cards))
        return {first: cards[first]}
    for name, problem in problems.items():
        if problem:
            logger.warning("The card %s is left out. %s", name, problem)
    return {name: environ for name, environ in cards.items() if not problems[name]}
