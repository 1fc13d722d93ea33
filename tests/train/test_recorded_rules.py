"""A bundle judges bars by the rules of the shards that it was trained on."""

from candlewick.model.bundle import Bundle
from tests.support import random_walk
from tests.train.support import SMALL, make_shards, train


def test_a_bundle_records_the_rules_of_its_shards(tmp_path):
    shards = make_shards(tmp_path, {"A": random_walk(1000)}, "cleaning.frequencies.1h.max_jump=0.45")
    train(shards, tmp_path / "run", SMALL)
    assert Bundle.load(tmp_path / "run").cleaning.frequencies["1h"].max_jump == 0.45
