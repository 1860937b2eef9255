"""The findings that open the report's index and the README, computed from the stored studies.

Every number, and every word that depends on one, comes from the tables. So the findings follow
when a table is replaced, or when `results` names a folder of the user's own. A finding whose table
lacks the runs that it needs is left out.
"""

from nbsrc.report.overview import Question
from nbsrc.views.findings import worst_task, worth_it
from nbsrc.views.style import use_style


def questions(results: str | None = None) -> list[Question]:
    """The two papers' questions, each with our findings."""
    use_style()
    asked = [
        (
            "When is MAML worth it?",
            "Gao & Sener, Modeling and Optimization Trade-off in Meta-learning, NeurIPS 2020",
            worth_it.findings(results),
        ),
        (
            "What does TR-MAML buy?",
            "Collins, Mokhtari & Shakkottai, Task-Robust Model-Agnostic Meta-Learning, "
            "NeurIPS 2020",
            worst_task.findings(results),
        ),
    ]
    return [Question(words, paper, found) for words, paper, found in asked if found]
