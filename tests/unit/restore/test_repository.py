"""`--repo`: the commit, the patch, and the bundle's files on top."""

import os
from pathlib import Path

import pytest
from support import write
from support.projects import commit_all, git, make_repository
from support.restoring import bundle_of
from support.stored_bundles import contents

TRAIN = {"train.py": "width = 1\n"}
SECRET = 'password = "hunter2-and-more"\n'


def at_head(source, patch=None, **record):
    record = {"commit": git("rev-parse", "HEAD", cwd="repo")} | record
    return bundle_of(source, git=record, files={} if patch is None else {"git.patch": patch})


def changes():
    return git("diff", "HEAD", cwd="repo") + "\n"


def new_file(name, line="x", mode="100644"):
    header = f"diff --git a/{name} b/{name}\nnew file mode {mode}\n--- /dev/null\n+++ b/{name}\n"
    return f"{header}@@ -0,0 +1 @@\n+{line}\n\\ No newline at end of file\n"


def test_the_commit_gets_the_patch_and_then_the_untracked_source(restore):
    make_repository("repo", TRAIN | {"README.md": "Old\n", "unused.py": "", "data.csv": "1\n"})
    write("repo/README.md", "New\n")
    os.remove("repo/unused.py")
    changed, untracked = ["README.md", "unused.py", "data.csv"], ["fresh.py", "scratch.py"]
    bundle = at_head(
        TRAIN | {"fresh.py": "a = 1\n"}, changes(), changed=changed, untracked=untracked
    )
    commit = git("rev-parse", "HEAD", cwd="repo")
    commit_all("repo")
    printed = restore(bundle, "--repo", "repo")
    assert printed.out.startswith(f"Restored commit {commit[:12]}, the changes to 2 files and 2 s")
    assert git("rev-parse", "HEAD", cwd="new") == commit
    assert git("status", "--short", cwd="new").split() == [
        *("M", "README.md", "D", "unused.py", "??", "fresh.py")
    ]
    assert printed.under("Not restored") == ["data.csv: the bundle lacks its uncommitted changes"]
    assert "Never committed, and not in the bundle: scratch.py." in printed.under("Notes")


def test_a_committed_file_keeps_its_secrets_line_ends_and_encoding(restore):
    make_repository("repo", {"train.py": SECRET})
    saved = "# coding: latin-1\r\nname = 'café'\r\n"
    Path("repo/old.py").write_bytes(saved.encode("latin-1"))
    Path("repo/marked.py").write_bytes("a = 1\r\n".encode("utf-8-sig"))
    commit_all("repo")
    source = {"train.py": SECRET, "old.py": saved.replace("\r", ""), "marked.py": "a = 1\n"}
    printed = restore(at_head(source), "--repo", "repo")
    assert git("status", "--short", cwd="new") == ""
    assert printed.under("Redacted") == []


def test_a_patch_applies_though_its_old_lines_were_redacted(restore):
    old = f'width = 1\n{SECRET}api_key = "x8Fq2LmZ90ab"\n'
    make_repository("repo", {"train.py": old})
    edited = write("repo/train.py", old.replace("= 1", "= 2").replace("x8Fq", "y9Gr")).read_text()
    bundle = at_head({"train.py": edited}, changes(), changed=["train.py"])
    assert b"hunter2" not in b"".join(contents(bundle).values())
    printed = restore(bundle, "--repo", "repo")
    assert Path("new/train.py").read_text() == f'width = 2\n{SECRET}api_key = "[REDACTED]"\n'
    assert printed.under("Redacted") == ["train.py:3"]


def test_a_patchs_escape_of_a_byte_gives_way_to_the_source(restore):
    make_repository("repo", {"train.py": "# coding: latin-1\n"})
    text = "# coding: latin-1\ncafé = 1\n"
    write("repo/train.py", text.replace("é", "\\xe9"))
    restore(at_head({"train.py": text}, changes(), changed=["train.py"]), "--repo", "repo")
    assert Path("new/train.py").read_bytes() == text.encode("latin-1")


def test_without_its_patch_a_changed_file_is_the_bundles(restore):
    make_repository("repo", {"train.py": SECRET})
    printed = restore(at_head({"train.py": SECRET}, changed=["train.py"]), "--repo", "repo")
    assert (printed.under("Redacted"), printed.under("Not restored")) == (["train.py:1"], [])


def test_data_that_the_repository_has_is_not_needed(restore):
    make_repository("repo", TRAIN | {"a.csv": "1\n", "b.csv": "2\n"})
    digest = "4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865"
    files = [{"path": name, "size": 2, "sha256": digest} for name in ("a.csv", "b.csv")]
    record = {"commit": git("rev-parse", "HEAD", cwd="repo")}
    printed = restore(bundle_of(TRAIN, git=record, files_read={"files": files}), "--repo", "repo")
    [needed] = printed.under("Data files")
    assert needed == "b.csv (2 B, sha256 4355a46b19d3, the repository's file differs)"


def test_a_commit_on_no_branch_is_fetched(restore):
    make_repository("repo")
    git("checkout", "--quiet", "--detach", cwd="repo")
    commit_all("repo")
    git("update-ref", "refs/pull/1/head", "HEAD", cwd="repo")
    bundle = at_head(TRAIN)
    git("checkout", "--quiet", "main", cwd="repo")
    assert restore(bundle, "--repo", Path("repo").resolve().as_uri()).status == 0


@pytest.mark.parametrize(
    ("commit", "source", "reason"),
    [
        ("0" * 39 + "1", "repo", "does not have commit 000000000000"),
        ("--upload-pack=touch ran", "repo", "names no commit"),
        ("HEAD", "repo", "names no commit"),
        ("1" * 40, "absent", "cannot clone absent"),
        ("1" * 40, "--upload-pack=touch ran", "cannot clone"),
    ],
)
def test_a_wrong_commit_or_repository_leaves_nothing(restore, commit, source, reason):
    make_repository("repo")
    printed = restore(at_head(TRAIN, commit=commit), f"--repo={source}")
    assert (printed.status, len(printed.err.splitlines())) == (2, 1)
    assert reason in printed.err
    assert sorted(os.listdir()) == ["repo", "sent"]


@pytest.mark.parametrize(
    ("remote", "suggested"),
    [
        ("https://example.org/ada/net.git", "https://example.org/ada/net.git"),
        ("git@example.org:ada/net.git", "git@example.org:ada/net.git"),
        ("ext::sh -c true", "PATH_OR_URL"),
        ("ssh://-oProxyCommand=true/x", "PATH_OR_URL"),
        ("https://example.org/$(true)", "PATH_OR_URL"),
    ],
)
def test_the_recorded_remote_is_only_suggested(restore, monkeypatch, remote, suggested):
    bundle = bundle_of(TRAIN, git={"commit": "1" * 40, "remotes": {"origin": remote}})
    monkeypatch.delattr("subprocess.Popen")
    assert restore(bundle).under("Notes")[-1].endswith(f"--repo {suggested}")


def test_no_hook_or_filter_runs(restore, monkeypatch, tmp_path):
    make_repository("repo", TRAIN | {".gitattributes": "*.py filter=marking\n"})
    patch = new_file("a/.gitattributes", "* filter=marking") + new_file("a/b.txt")
    bundle = at_head(TRAIN, patch)
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        write(f"hooks/{hook}", f"#!/bin/sh\ntouch {tmp_path}/ran\n").chmod(0o755)
    mark = f'"touch {tmp_path}/ran; cat"'
    settings = (
        f'[core]\nhooksPath={tmp_path}/hooks\n[filter "marking"]\nsmudge={mark}\nclean={mark}'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(write(tmp_path / "settings", settings)))
    assert restore(bundle, "--repo", "repo").status == 0
    assert Path("new/a/b.txt").exists()
    assert not Path("ran").exists()


def test_links_and_patches_lead_nowhere_outside(restore, tmp_path):
    mine = write(tmp_path / "mine/file.py", "mine").parent
    make_repository("repo")
    for name, target in {"lib": mine, "linked.py": mine / "file.py", ".restore": mine}.items():
        os.symlink(target, f"repo/{name}")
    os.symlink(".git", "repo/inner")
    commit_all("repo")
    bad = ["../escaped.py", ".GIT/hooks/post-checkout", "lib/patched.py"]
    patch = "".join(map(new_file, [*bad, "good.py"])) + new_file("out", mine, "120000")
    patch += new_file("x").replace("+++ b/x", "+++ b/../mine/disguised.py")
    source = dict.fromkeys(["lib/file.py", "linked.py", "out/file.py", "inner/config"], "theirs")
    printed = restore(at_head(TRAIN | source, patch), "--repo", "repo")
    assert contents(mine) == {"file.py": b"mine"}
    assert sorted(os.listdir()) == ["mine", "new", "repo", "sent"]
    assert {Path("new", name).read_text() for name in source} == {"theirs"}
    assert Path("new/good.py").exists()
    assert "theirs" not in Path("new/.git/config").read_text()
    refused = {entry.partition(":")[0] for entry in printed.under("Not restored")}
    assert refused == {*bad, "out", "x"}
