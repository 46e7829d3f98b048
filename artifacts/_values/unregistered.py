"""The words for weights that a module holds but does not register, for a check and for a rule."""

from .text import plural


def unregistered_wording(
    name: str, *, container: str | None, is_module: bool, count: int
) -> tuple[str, str]:
    """The summary and the hint. `container` is the type of the list or dict that they lie in."""
    if container is None:
        subject = f"{name} is not an `nn.Parameter`, so its values are"
        hint = "Wrap it in `nn.Parameter(...)` last, after any `.to()` or arithmetic."
    else:
        what = plural(count, "layer" if is_module else "tensor")
        subject = (
            f"{name} is a plain {container}, so the {what} in it {'is' if count == 1 else 'are'}"
        )
        kind = "Dict" if "dict" in container.lower() else "List"
        hint = f"Hold them in an `nn.{'Module' if is_module else 'Parameter'}{kind}`."
    return f"{subject} missing from `parameters()`, and the optimizer never updates them.", hint
