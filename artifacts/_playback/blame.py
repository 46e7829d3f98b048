"""Notes on a tape what went wrong in its playback, and where."""

from torch import Tensor

from .._host.sites import is_user_file, site_of
from .._host.tracebacks import entries
from .._records.tape import Reached
from .._torch import autograd_graph, internals
from .origins import OriginWatcher, is_mask
from .taping import Taper, is_library_file

# A check such as `assert not x.isnan().any()` sits this many calls or fewer after the NaN's use.
_CHECK_LENGTH = 8


class Blame:
    def __init__(self, taper: Taper, watcher: OriginWatcher) -> None:
        self._tape = taper.tape
        self._taper = taper
        self._watcher = watcher

    def stale_save(self, losses: list[Tensor]) -> None:
        tape = self._tape
        stale = autograd_graph.first_stale_save(losses)
        saver = None if stale is None else tape.call_of_node(internals.sequence_number(stale.node))
        if stale is None or saver is None:
            return
        saved = saver.outputs if "result" in stale.attribute else saver.inputs
        if stale.tensor is not None:
            saved = [*saver.outputs, *saver.inputs]
            key = internals.storage_key(stale.tensor)
            saved = [value for value in saved if value.storage == key] or saved
        # A call may overwrite what it has just saved, but a later writer is likelier.
        for writer in (*tape.calls[saver.index + 1 :], saver):
            written = {value.storage for value in writer.writes}
            for value in saved:
                if value.storage in written:
                    tape.stale = (saver, value, writer)
                    return

    def error(self, error: BaseException) -> None:
        tape = self._tape
        tape.failing_call, tape.failing_span = self._taper.place(error)
        if tape.failing_call is None and "TorchScript interpreter" in str(error.args[:1]):
            # The interpreter raises an error of its own in place of the op's.
            unfinished = [call for call in tape.calls[-1:] if call.result is None]
            tape.failing_call = unfinished[0] if unfinished else None
        frames = [entry for entry in entries(error) if is_user_file(site_of(entry.tb_frame).file)]
        tape.error_site = self._taper.default_site
        if frames:
            tape.error_site = site_of(frames[-1].tb_frame)._replace(line=frames[-1].tb_lineno)
        inside = entries(error)[entries(error).index(frames[-1]) + 1 if frames else 0 :]
        for entry in inside:
            if is_library_file(entry.tb_frame.f_code.co_filename):
                tape.error_library_site = site_of(entry.tb_frame)._replace(line=entry.tb_lineno)
        error.__context__ = None
        tape.error = error.with_traceback(None)

    def is_spoiled(self, tensor: Tensor) -> bool:
        origin = self._watcher.origin_of(tensor)
        return origin is not None and not is_mask(origin)

    def non_finite(self, tensors: list[Tensor], reached: Reached) -> bool:
        """Whether one of these holds a NaN or Inf that nobody meant."""
        for tensor in tensors:
            origin = self._watcher.origin_of(tensor)
            # Masked logits are fine; an infinite loss or gradient never is.
            if origin is not None and (reached != "output" or not is_mask(origin)):
                self._tape.origin, self._tape.reached = origin, reached
                if reached != "gradient":
                    self._tape.reached_value = self._taper.value_of(tensor)
                return True
        return False

    def what_is_left(self, results: list[Tensor]) -> None:
        """No backward to go by: look at what the error was about, or at `results`, latest first."""
        tape = self._tape
        if tape.error is None:
            losses = [result for result in results if result.numel() == 1]
            if not self.non_finite(losses, "loss") and not any(_is_loss(loss) for loss in losses):
                self.non_finite(results, "output")
            return
        last_calls = [tape.failing_call] if tape.failing_call else tape.calls[-_CHECK_LENGTH:]
        for value in (argument for call in reversed(last_calls) for argument in call.inputs):
            if value.scan is None or value.scan.is_finite:
                continue
            origin = self._watcher.origin_at(value.storage)
            if origin is None and value.tensor is not None:
                origin = self._watcher.origin_of(value.tensor)
                if origin is not None:
                    origin.value = value
            if origin is not None and not is_mask(origin):
                tape.origin, tape.reached, tape.reached_value = origin, "error", value
                return


def _is_loss(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.requires_grad
