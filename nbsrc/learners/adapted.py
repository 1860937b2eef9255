"""What `Run.adapt` returns for a supervised problem: a model for one task."""

import base64
import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nbsrc.data import standalone
from nbsrc.files import write_whole
from nbsrc.parameters import BadInput
from nbsrc.problems.supervised import SupervisedProblem
from nbsrc.problems.table import Table


def as_base64(content: bytes) -> str:
    """Bytes in a form that an exported file can hold."""
    return base64.b64encode(content).decode()


class AdaptedModel(ABC):
    """A model for one task."""

    problem: SupervisedProblem

    @abstractmethod
    def outputs(self, inputs: Tensor) -> Tensor:
        """For inputs as [example, ...], the standardised predictions or the logits."""

    @abstractmethod
    def exported(self) -> dict[str, Any]:
        """The model as plain values, in one of the forms that `standalone.py` evaluates."""

    def predict(self, x: Any) -> np.ndarray:
        """Predictions for new inputs, in the target's own unit or labels."""
        return self.problem.predictions(self.outputs(self.problem.inputs(x)), x)

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns."""
        if not self.problem.classifies:
            raise BadInput("This model predicts a number, so it has no classes or probabilities.")
        return np.asarray(self.problem.labels)

    def predict_proba(self, x: Any) -> np.ndarray:
        """The probability of each of `classes`, as an array [example, class]."""
        count = len(self.classes)
        return self.outputs(self.problem.inputs(x))[:, :count].double().softmax(1).numpy()

    def export(self, path: str | Path) -> Path:
        """Write a table's model as one Python file that predicts without nbsrc.

        Args:
            path: A new file whose name ends in .py. It needs NumPy and pandas, and for a network or
                an estimator of your own, PyTorch or scikit-learn.

        Example:
            >>> run.adapt(labelled_rows).export("site_model.py")
            >>> import site_model
            >>> site_model.predict(other_rows)
        """
        if type(self.problem).inputs is not Table.inputs or not isinstance(self.problem, Table):
            raise BadInput(f"Only a Table's model can be exported, not {self.problem.name}'s.")
        if (path := Path(path).expanduser()).suffix != ".py":
            raise BadInput(f"The export is a Python module, so name it {path.stem}.py, not {path}.")
        with torch.no_grad():
            model = json.loads(json.dumps(self.problem.description | self.exported()))
        source = Path(standalone.__file__).read_text(encoding="utf-8")
        text = source.replace("MODEL: dict[str, Any] = {}", f"MODEL: dict[str, Any] = {model!a}", 1)
        if path.exists() and path.read_bytes() != text.encode():
            raise BadInput(f"{path} holds something else. Give a new name, or delete it first.")
        write_whole(path, text)
        return path
