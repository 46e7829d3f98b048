"""Follows a tensor's size, or a number in it, through the calls that make and batch tensors."""

import ast
from types import FunctionType
from typing import Any

from .._diagnosis import flow
from .._values import peek
from . import conditions, definitions, evaluation, reading
from .arguments import called_name, function_of, given
from .choosing import choose
from .pure_calls import library_of
from .reading import UNKNOWN
from .run import Access, Path, Query, Ref, Run, Subject, Trace, attribute_of, ends, softly

SAME_OBJECT = ("to", "cuda", "cpu", "eval", "train", "requires_grad_", "contiguous")
_SAME_SHAPE = (
    *("float", "double", "half", "long", "int", "bool", "clone", "detach", "numpy", "astype"),
    *(
        "tensor",
        "as_tensor",
        "from_numpy",
        "Variable",
        "Parameter",
        "Buffer",
        "zeros_like",
        "ones_like",
    ),
    *("randn_like", "rand_like", "relu", "sigmoid", "tanh", "softmax", "dropout", "LongTensor"),
)
_SAME_CELLS = (
    *("long", "int", "clone", "detach", "tensor", "as_tensor", "from_numpy", "LongTensor", "t"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "astype"),
)
_FROM_SIZES = ("zeros", "ones", "empty", "rand", "randn", "randperm", "arange")
# Where the number that they put in stands: by position, after any `self`, or by keyword.
_FILLS = {
    "full": (1, "fill_value"),
    "full_like": (1, "fill_value"),
    "new_full": (1, "fill_value"),
    "fill_": (0, "value"),
    "masked_fill": (1, "value"),
    "masked_fill_": (1, "value"),
    "index_fill_": (2, "value"),
    "pad": (3, "value"),
    "pad_sequence": (2, "padding_value"),
}


def of_call(run: Run, query: Query, name: str, _callee: Any) -> Trace | None:
    call, path = query.ref, query.path
    if path and definitions.makes_a_loader(run, call):
        return _of_loader(run, query)
    if name in ("random_split", "Subset"):
        return _of_split(run, query, name)
    if len(path) != 1 or path[0].kind not in ("size", "cell"):
        return None
    callee = call.node.func
    is_method = isinstance(callee, ast.Attribute)
    is_method = is_method and not reading.is_code(run.value(call.to(callee.value)))
    source = call.to(callee.value) if is_method else given(call, 0)
    if path[0].kind == "cell":
        if (trace := _filled(run, query, name) or _drawn(run, query, name)) is not None:
            return trace
        is_kept = name in (*_SAME_CELLS, *_FILLS)
    elif name in (*_FROM_SIZES, "randint", "full") and not is_method:
        return _made_with_size(run, query, name)
    elif name in ("unsqueeze", "transpose", "expand", "view", "reshape") and is_method and source:
        return _rearranged(run, query, name, source)
    else:
        is_kept = name in _SAME_SHAPE
    if not is_kept or source is None:
        return None
    return softly(run.follow(Query(source, (path[0]._replace(owner=UNKNOWN),), query.want)))


def _made_with_size(run: Run, query: Query, name: str) -> Trace | None:
    call, dimension = query.ref, query.path[0].key
    written = call.node.args
    if name in ("arange", "randperm") and len(written) != 1:
        return None
    sizes = given(call, len(written) - 1 if name == "randint" else 0, "size", "shape")
    if sizes is None:
        return None
    is_one = isinstance(sizes.node, ast.Tuple | ast.List) or reading.sequence(run.value(sizes))
    if is_one:
        return softly(run.follow(Query(sizes, (Access("field", dimension),), query.want)))
    is_written_out = not any(isinstance(node, ast.Starred) for node in written)
    if name in _FROM_SIZES and is_written_out and -len(written) <= dimension < len(written):
        return softly(run.follow(Query(call.to(written[dimension]), (), query.want)))
    return None


def _rearranged(run: Run, query: Query, name: str, source: Ref) -> Trace | None:
    """A size is either written in the call, or one of the source's."""
    call, dimension = query.ref, query.path[0].key
    written = getattr(call.node.args[0], "elts", call.node.args) if call.node.args else []
    numbers = [run.value(call.to(node)) for node in written]
    if not numbers or dimension < 0 or any(isinstance(node, ast.Starred) for node in written):
        return None
    if name in ("unsqueeze", "transpose"):
        if not all(type(number) is int and number >= 0 for number in numbers):
            return None
        swapped = dict(zip(numbers, reversed(numbers), strict=True)).get(dimension, dimension)
        before = swapped if name == "transpose" else dimension - (dimension > numbers[0])
    elif dimension >= len(numbers) or (numbers[dimension] == -1 and name != "expand"):
        return None
    elif numbers[dimension] != -1:
        return softly(run.follow(Query(call.to(written[dimension]), (), query.want)))
    else:
        before = dimension - len(numbers)
    return softly(run.follow(Query(source, (Access("size", before),), query.want)))


def _filled(run: Run, query: Query, name: str) -> Trace | None:
    filler = given(query.ref, *_FILLS[name]) if name in _FILLS else None
    return _put_in(run, filler, query) if filler else None


def _put_in(run: Run, filler: Ref, query: Query) -> Trace | None:
    value = run.value(filler)
    if type(value) not in (int, float) or value != query.want:
        return None
    trace = softly(run.follow(Query(filler, (), value)))
    (hop,) = ends("literal", Query(filler, (), value)).hops or (None,)
    trace.hops += [hop] if hop and hop[:2] not in (other[:2] for other in trace.hops) else []
    return trace


def _drawn(run: Run, query: Query, name: str) -> Trace | None:
    """The largest of some random whole numbers comes from their upper bound."""
    written = query.ref.node.args
    if name not in ("randint", "integers") or not written:
        return None
    bounds = [ref for ref in map(query.ref.to, written[:2]) if type(run.value(ref)) is int]
    if not bounds or type(query.want) is not int or not 0 <= query.want < run.value(bounds[-1]):
        return None
    because = conditions.subjects_of(run, bounds[-1])
    detail = f"drawn below {run.value(bounds[-1])}"
    return ends("computed", query, because=because, detail=detail)


def written_in_place(run: Run, query: Query) -> Trace | None:
    """The latest statement above that put this very number into the tensor."""
    holder = query.ref
    nodes = [
        node
        for node in flow.own_nodes(holder.scope.node)
        if isinstance(node, (ast.Subscript, ast.Attribute))
        and flow.end(node) < flow.start(holder.node)
    ]
    since = [
        binding.done_at
        for binding, doubts, _ in flow.reaching(
            flow.bindings(holder.scope.node, holder.text), holder.node
        )
        if not doubts and holder.text not in ast.unparse(binding.value or binding.statement)
    ]
    for node in sorted(nodes, key=flow.start, reverse=True):
        if ast.unparse(node.value) != holder.text or flow.start(node) < max(since, default=(0, 0)):
            continue
        doubts = [guard for guard in flow.guards(node) if guard not in flow.guards(holder.node)]
        verdicts = [definitions.holds(run, guard, holder.scope) for guard in doubts]
        if any(
            v is False or (v is None and g.arm != "loop")
            for g, v in zip(doubts, verdicts, strict=True)
        ):
            continue
        around, trace = flow.parent(node), None
        if isinstance(around, ast.Assign) and node in around.targets:
            trace = _put_in(run, holder.to(around.value), query)
        elif isinstance(around, ast.Call) and called_name(around).endswith("_"):
            trace = _filled(run, query._replace(ref=holder.to(around)), called_name(around))
        if trace is not None:
            return trace
    return None


def of_index(run: Run, query: Query) -> Trace | None:
    """For `tensor[...]`."""
    node, (access,) = query.ref.node, query.path
    if access.kind == "cell":
        return softly(run.follow(query.at(node.value)))
    first = node.slice.elts[0] if isinstance(node.slice, ast.Tuple) else node.slice
    if access.key != 0:
        is_rows = isinstance(node.slice, ast.Slice)
        return softly(run.follow(query.at(node.value))) if is_rows else None
    if not isinstance(first, ast.Slice):
        is_tensor = isinstance(first, ast.Call) or reading.is_array(run.value(query.ref.to(first)))
        return softly(run.follow(query.at(first))) if is_tensor else None
    upper = first.upper
    if first.lower is not None:
        is_window = isinstance(upper, ast.BinOp) and isinstance(upper.op, ast.Add)
        is_window = is_window and ast.dump(upper.left) == ast.dump(first.lower)  # type: ignore[union-attr]
        upper = upper.right if is_window else None  # type: ignore[union-attr]
    is_it = upper is not None and run.value(query.ref.to(upper)) == query.want
    return run.follow(Query(query.ref.to(upper), (), query.want)) if is_it else None


def _of_loader(run: Run, query: Query) -> Trace | None:
    call, (first, *rest) = query.ref, query.path
    dataset, rows = given(call, 0, "dataset"), given(call, 1, "batch_size")
    if first.kind == "size" and dataset:
        return without_batches(run, query, dataset, rows) if query.want == 0 else None
    if first.kind != "element" or not dataset or (rest and rest[-1].kind not in ("size", "cell")):
        return None
    if rest and rest[-1][:2] == ("size", 0):
        is_full = rows is not None and run.value(rows) == query.want
        return run.follow(Query(rows, (), query.want)) if rows and is_full else None
    if collate := given(call, None, "collate_fn"):
        return _result_of(run, run.value(collate), UNKNOWN, query._replace(path=tuple(rest)))
    samples = run.value(dataset)
    if peek.inherits(samples, "torch", "TensorDataset") or "TensorDataset(" in dataset.text:
        built = run.follow(Query(dataset, (), samples)).built
        if built and not rest:
            return ends("literal", query._replace(ref=built), length=len(built.node.args))
        column = given(built, rest[0].key) if built and type(rest[0].key) is int else None
        return softly(run.follow(Query(column, tuple(rest[1:]), query.want))) if column else None
    if rest and rest[-1].kind == "size":
        rest[-1] = Access("size", rest[-1].key - (rest[-1].key > 0))
    lookup = peek.class_attribute(type(samples), "__getitem__")
    return _result_of(run, lookup, samples, query._replace(path=tuple(rest)))


def _result_of(run: Run, callee: Any, owner: Any, query: Query) -> Trace | None:
    function, bound = function_of(callee)
    if type(function) is not FunctionType:
        return None
    scope = evaluation.method_scope(run, function, bound if owner is UNKNOWN else owner)
    if scope is None or not scope.is_user:
        return None
    return softly(choose(run, definitions.of_result(run, scope), query))


def of_sample(run: Run, dataset: Any, path: Path, value: Any) -> Trace:
    """A field of what the dataset's `__getitem__` returns."""
    lookup = peek.class_attribute(type(dataset), "__getitem__")
    scope = evaluation.method_scope(run, lookup, dataset) if type(lookup) is FunctionType else None
    query = Query(Ref(scope.node, scope), path, value) if scope else None
    return (_result_of(run, lookup, dataset, query) if query else None) or Trace()


def _of_split(run: Run, query: Query, name: str) -> Trace | None:
    """The length of a part of a dataset."""
    call, path = query.ref, query.path
    parts = given(call, 1, "lengths", "indices")
    if parts is None or not query.is_size or len(path) != 1 + (name == "random_split"):
        return None
    if name == "Subset":
        return softly(run.follow(Query(parts, (Access("size", 0, run.value(parts)),), query.want)))
    share = reading.item(run.value(parts), path[0].key)
    if type(share) is not float:
        return softly(run.follow(Query(parts, path[:1], query.want)))
    because = [run.subject(parts, path[0]._replace(owner=UNKNOWN), want=share)]
    return ends("computed", query, because=because, detail=f"as a share of {share}")


def of_live_batch(run: Run, query: Query, loader: Any) -> Trace | None:
    """torch's own collate function keeps the layout of a sample."""
    if library_of(peek.attribute(loader, "collate_fn")) != ("torch", "default_collate"):
        return None
    dataset = peek.attribute(loader, "dataset")
    while peek.inherits(dataset, "torch", "Subset"):
        dataset = peek.attribute(dataset, "dataset")
    return of_sample(run, dataset, (), UNKNOWN)


def of_live_loader(run: Run, query: Query) -> Trace:
    """Why a DataLoader has the length that it has, if that is 0."""
    if query.want != 0:
        return Trace()
    built = run.follow(Query(query.ref, (), run.value(query.ref))).built
    dataset, rows = (attribute_of(query.ref, name) for name in ("dataset", "batch_size"))
    passed = given(built, 0, "dataset") if built else None
    if passed is not None and definitions.length_of(run, dataset) == 0:
        return run.follow(Query(passed, (Access("size", 0, run.value(dataset)),), 0))
    return without_batches(run, query, dataset, rows)


def without_batches(run: Run, query: Query, dataset: Ref, rows: Ref | None) -> Trace:
    samples = definitions.length_of(run, dataset)
    size = Access("size", 0, run.value(dataset))
    if samples == 0:
        return run.follow(Query(dataset, (size,), 0))
    if rows is None or type(samples) is not int:
        return Trace()
    because: list[Subject] = [run.subject(rows), run.subject(dataset, size, want=samples)]
    built = run.follow(Query(query.ref, (), run.value(query.ref))).built or query.ref
    return ends("unfilled", query._replace(ref=built), setting="drop_last", because=because)
