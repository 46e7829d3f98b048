"""`artifacts zip`: pack a bundle, and say what went in and what stayed out."""

import argparse
from collections import Counter

from .._containment import say
from .._report.packing import pack_bundle, pack_run
from .._storage.archive import GITHUB_LIMIT_BYTES, TENSOR_DATA, TOO_LARGE, Packed
from .._storage.layout import PATCH
from .._storage.locate import BUNDLE_HELP, locate_with_run
from .._storage.ranks.run_archive import SIMILAR
from .._storage.reader import BundleReader
from .._values.text import format_size, one_line
from .printing import emit, say_warnings, some_of
from .whole_run import refresh_page, source_of

_MOST_FOLDERS = 10
_LIMIT = f"GitHub's {format_size(GITHUB_LIMIT_BYTES)}"
_EXPLANATIONS = {
    TENSOR_DATA: "tensor data; --with-data includes it",
    SIMILAR: "more ranks, of which only the failure, collectives and versions go in",
    TOO_LARGE: f"to stay under {_LIMIT}",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", nargs="?", metavar="BUNDLE", help=BUNDLE_HELP)
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="where to write (default: beside the bundle)"
    )
    parser.add_argument(
        "--with-data",
        action="store_true",
        help="include tensor values (weights, the batch), which a full replay needs, "
        "and uncommitted changes to data files and notebooks' outputs",
    )


def run(args: argparse.Namespace) -> int:
    reader, whole = locate_with_run(args.bundle)
    if whole is None:
        packed = pack_bundle(reader, args.output, with_data=args.with_data)
        readers = {"": reader}
    else:
        refresh_page(whole)
        packed = pack_run(whole, source_of(whole), args.output, with_data=args.with_data)
        readers = {f"{bundle.flat_name}/": bundle.reader for bundle in whole.bundles}
    say_warnings(reader)
    say("\n".join(_account(packed, readers)))
    emit(one_line(packed.path))
    return 0


def _account(packed: Packed, readers: dict[str, BundleReader]) -> list[str]:
    """`readers` go by what their files' names start with in the zip."""
    lines = [
        f"Packed {len(packed.included)} files, {format_size(packed.size)}.",
        f"Included: {_contents(packed)}",
    ]
    tensors = [
        prefix + name
        for prefix, reader in readers.items()
        for name in reader.manifest["files"]
        if prefix + name in packed.included and reader.is_tensor_data(name)
    ]
    if tensors:
        lines.append(f"It holds tensor values, such as weights and your data: {some_of(tensors)}")
    for reason in dict.fromkeys(packed.left_out.values()):
        names = [name for name, why in packed.left_out.items() if why == reason]
        lines.append(f"Left out ({_EXPLANATIONS.get(reason, reason)}): {some_of(names)}")
    if packed.withheld:
        why = "changes to data and notebooks' outputs; --with-data includes them"
        lines.append(f"Left out of {PATCH} ({why}): {some_of(packed.withheld)}")
    elif not packed.left_out:
        lines.append("Left out: nothing")
    if packed.edited:
        lines.append(f"Changed since the export, and packed as they are: {some_of(packed.edited)}")
    redactions: Counter[str] = Counter()
    for entry in (entry for reader in readers.values() for entry in reader.manifest["redactions"]):
        redactions[entry["kind"]] += entry["count"]
    if redactions:
        kinds = ", ".join(f"{kind} ({count})" for kind, count in redactions.items())
        lines.append(f"Redacted: {one_line(kinds)}")
    if packed.size > GITHUB_LIMIT_BYTES:
        largest = max(packed.included, key=packed.included.__getitem__)
        advice = "Zip without --with-data, or share" if tensors else "Share"
        lines.append(
            f"The zip is over {_LIMIT}: {one_line(largest)} alone takes "
            f"{format_size(packed.included[largest])}. {advice} it by a link."
        )
    lines.append("Look through it before you share it: attachments on GitHub are public.")
    return lines


def _contents(packed: Packed) -> str:
    folders = Counter(name.partition("/")[0] for name in packed.included if "/" in name)
    files = [name for name in packed.included if "/" not in name]
    names = [f"{name}/ ({count})" for name, count in folders.items()]
    is_long = len(names) > _MOST_FOLDERS
    return some_of(
        [*files, *names] if is_long else [*names, *files], _MOST_FOLDERS if is_long else 40
    )
