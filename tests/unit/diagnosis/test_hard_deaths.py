from artifacts._diagnosis.engine import diagnose
from artifacts._storage.reader import BundleReader
from artifacts._storage.writer import BundleWriter
from artifacts._values.redaction.redactor import Redactor


def test_an_oom_kill_is_a_cause_with_the_memory_s_growth(tmp_path):
    writer = BundleWriter.create(tmp_path, Redactor(), {})
    failure = {"kind": "signal", "type": "SIGKILL", "out_of_memory": True, "note": "It was full."}
    writer.write_json("data/failure.json", failure)
    memory = [{"step": 1, "rss": 2e9}, {"step": 900, "rss": 31e9}]
    writer.write_json("data/steps.json", {"memory": memory})
    writer.commit()

    [finding] = diagnose(BundleReader.open(writer.path)).findings
    assert (finding.id, finding.severity) == ("out-of-memory", "cause")
    assert "2 GB at step 1 to 31 GB at step 900" in " ".join(finding.evidence)
