"""Rules on cases that are built from records."""

import pytest

from artifacts._diagnosis.case import Case
from artifacts._diagnosis.engine import run_rules
from artifacts._records.clues import Clues, Loader
from artifacts._records.config import Config
from artifacts._records.failure import Error, Failure, Frame
from artifacts._records.parameters import Optimizer, Parameter, Parameters
from artifacts._records.site import Site
from artifacts._records.steps import Steps
from artifacts._records.tape import Argument, CallRecord, Extreme, TapeRecord, Tapes, TensorRecord


def raised(message, kind="RuntimeError", **fields):
    frame = Frame(file="train.py", line=9, user=True)
    error = Error(type=kind, message=message, frames=[frame])
    return Failure(type=kind, file="train.py", line=9, exception=error, **fields)


def call(index, name, inputs, line=9):
    arguments = [Argument(values=[given]) for given in inputs]
    return CallRecord(index=index, name=name, site=Site("train.py", line), arguments=arguments)


def failing_at_last_call(calls, tensors, outcome="same-error"):
    return Tapes(TapeRecord(outcome, failing_call=calls[-1].index, calls=calls, values=tensors))


def findings_of(**sections):
    return run_rules(Case(**sections)).findings


def test_an_empty_case_has_no_findings():
    assert findings_of() == []


def test_a_batch_of_one_row_names_the_loader_that_leaves_it():
    message = "Expected more than 1 value per channel when training, got torch.Size([1, 8])"
    [finding] = findings_of(
        failure=raised(message, module="norm", module_type="BatchNorm1d"),
        clues=Clues(loaders=[Loader(64, 32), Loader(97, 32)]),
    )
    assert (finding.id, finding.module) == ("batchnorm-single-row", "norm")
    assert finding.evidence[0].startswith("The DataLoader has 97 samples in batches of 32")


def test_a_dtype_is_followed_to_the_op_that_made_it():
    tensors = [
        TensorRecord(index=0, dtype="float32", role="input"),
        TensorRecord(index=1, dtype="float64", maker=0),
        TensorRecord(index=2, dtype="float64", maker=1),
        TensorRecord(index=3, dtype="float32", role="parameter"),
    ]
    calls = [call(0, "double", [0], line=4), call(1, "relu", [1]), call(2, "linear", [2, 3])]
    [finding] = findings_of(
        failure=raised("mat1 and mat2 must have the same dtype"),
        tapes=failing_at_last_call(calls, tensors),
    )
    assert finding.summary == "`linear` got an input of dtype float64, and its weights are float32."
    assert finding.evidence[0] == "It becomes float64 at `double` on line 4."


def test_a_device_is_followed_to_the_line_that_assigned_the_input():
    tensors = [
        TensorRecord(index=0, device="cuda:0", role="parameter", name="scale"),
        TensorRecord(index=1, device="cpu", role="input", variable="x"),
    ]
    [finding] = findings_of(
        failure=raised("Expected all tensors to be on the same device"),
        tapes=failing_at_last_call([call(0, "mul", [0, 1])], tensors),
        source={"train.py": "import torch\nx = torch.ones(3)\n" + "\n" * 6 + "model(x)\n"},
    )
    assert finding.summary == "`mul` got `x` on cpu and `scale` on cuda:0."
    assert "`x` comes from line 2 (`x = torch.ones(3)`)." in finding.evidence


def lookup_past_the_end(outcome):
    tensors = [
        TensorRecord(index=0, role="input", extremes=[Extreme(0, 1, [0]), Extreme(70, 1, [2])]),
        TensorRecord(index=1, role="parameter", name="embed.weight", shape=[50, 8]),
    ]
    return findings_of(
        failure=raised("index out of range in self", "IndexError"),
        tapes=failing_at_last_call([call(0, "embedding", [0, 1])], tensors, outcome),
        config=Config({"epochs": 50, "model": {"vocab_size": 50}}),
    )


def test_a_setting_is_not_named_for_having_the_same_value():
    [finding] = lookup_past_the_end("same-error")
    assert finding.summary == "`embedding` got the index 70 and has only 50 rows (0 to 49)."
    assert finding.evidence == ["70 occurs once in a tensor, first at [2]."]


def test_a_playback_that_ended_in_another_error_is_not_cited():
    assert lookup_past_the_end("other-error") == []


@pytest.mark.parametrize(
    ("line", "severity"),
    [
        ("p.requires_grad = 'classifier' in name", "cause"),
        ("p.requires_grad = 'head' in name", "warning"),
        ("p.requires_grad = 'head' in name  # matches no bias", "warning"),
    ],
)
def test_freezing_is_a_cause_only_if_it_selects_by_a_name_that_no_parameter_has(line, severity):
    parameters = [
        Parameter(name="body.weight", status=["frozen"]),
        Parameter(name="head.weight", status=["trainable"]),
    ]
    [finding] = findings_of(
        failure=raised("the loss did not fall", "AssertionError"),
        steps=Steps(completed=5),
        weights=Parameters(parameters, optimizers=[Optimizer("SGD")]),
        source={"train.py": line},
    )
    assert (finding.id, finding.severity) == ("frozen-parameters", severity)


GONE = "DataLoader worker (pid(s) 7) exited unexpectedly"


@pytest.mark.parametrize(
    ("message", "output", "name"),
    [
        ("DataLoader worker (pid 7) is killed by signal: Segmentation fault. ", "", "SIGSEGV"),
        ("DataLoader worker (pid 7) is killed by signal: Bus error. It is possible", "", "SIGBUS"),
        (GONE, "ERROR: Unexpected segmentation fault encountered in worker.\n", "SIGSEGV"),
        ("process 1 terminated with signal SIGABRT", "", "SIGABRT"),
    ],
)
def test_the_signal_that_killed_a_worker_is_the_cause(message, output, name):
    (finding,) = findings_of(failure=raised(message), output_tail=output)

    assert (finding.id, finding.severity) == ("worker-died", "cause")
    assert f"killed by {name}." in finding.summary


def test_a_workers_signal_is_found_in_the_error_that_was_being_handled():
    failure = raised(GONE)
    failure.exception.context = Error(
        message="DataLoader worker (pid 7) is killed by signal: Killed. "
    )

    (finding,) = findings_of(failure=failure)

    assert "SIGKILL" in finding.summary and "OOM" in finding.hint


@pytest.mark.parametrize(
    "message", [GONE, "A process in the process pool was terminated abruptly while the future ran"]
)
def test_a_worker_that_is_gone_for_no_known_reason_is_a_warning(message):
    (finding,) = findings_of(failure=raised(message))

    assert (finding.id, finding.severity) == ("worker-died", "warning")
