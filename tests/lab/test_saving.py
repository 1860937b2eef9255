import copy

import nbformat

from nbsrc.lab.saving import WIDGET, tidy


def saved(source, *bundles):
    outputs = [nbformat.v4.new_output("display_data", bundle) for bundle in bundles]
    outputs.append(nbformat.v4.new_output("stream", text="printed"))
    cells = [nbformat.v4.new_code_cell(source, outputs=outputs)]
    return {"type": "notebook", "content": nbformat.v4.new_notebook(cells=cells)}


BAR = {WIDGET: {}, "text/plain": "a bar"}


def test_a_widget_leaves_its_still_form_and_other_outputs_stay():
    model = saved("import nbsrc", BAR, {WIDGET: {}, "text/markdown": "still"}, {"text/plain": "1"})
    tidy(model)
    [cell] = model["content"]["cells"]
    left = [output.get("data") or output["text"] for output in cell["outputs"]]
    assert left == [{"text/markdown": "still"}, {"text/plain": "1"}, "printed"]


def test_other_notebooks_and_files_are_left_alone():
    for model in (saved("import numpy", BAR), {"type": "file", "content": "import nbsrc"}):
        before = copy.deepcopy(model)
        tidy(model)
        assert model == before
