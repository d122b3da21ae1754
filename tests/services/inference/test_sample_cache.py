"""Services that share a Redis share samples only if they would draw the same ones."""

import json
import shutil

from tests.support import models
from tests.support.processes import metric, serve
from tests.support.served import Driven


def test_another_precision_or_config_does_not_get_cached_samples(tmp_path, redis_server):
    model, other = tmp_path / "model", tmp_path / "other"
    models.network().save_pretrained(model)
    models.tokenizer().save_pretrained(model)
    config = json.loads((shutil.copytree(model, other) / "config.json").read_text())
    (other / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 0.1}))

    def from_cache(folder, precision):
        with serve("inference", "--model", folder, precision=precision, redis_url=redis_server.url) as served:
            Driven(served.url, folder, tmp_path).samples(cache=True)
            return metric(served.url, "hintrl_generated_tokens_total", path="cache") > 0

    assert not from_cache(model, "float32")
    assert not from_cache(model, "bfloat16")
    assert not from_cache(other, "float32")
    assert from_cache(shutil.copytree(model, tmp_path / "moved"), "auto")
