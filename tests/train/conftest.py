import pytest

from tests.train.support import SMALL, Ranks, make_shards, train, two_markets


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    return make_shards(tmp_path_factory.mktemp("data"), two_markets())


@pytest.fixture(scope="session")
def finished_run(shards, tmp_path_factory):
    """For reading only."""
    run = tmp_path_factory.mktemp("run")
    train(shards, run, [*SMALL, "tokenizer.steps=60", "predictor.steps=60", "validation.every_steps=20"])
    return run


@pytest.fixture(scope="session")
def moves_run(shards, tmp_path_factory):
    """For reading only."""
    run = tmp_path_factory.mktemp("moves")
    longer = ["tokenizer.steps=150", "predictor.steps=120", "validation.every_steps=40", "window=64"]
    train(shards, run, [*SMALL, "inputs=moves", *longer])
    return run


@pytest.fixture(scope="session")
def two_ranks():
    with Ranks(2) as ranks:
        yield ranks
