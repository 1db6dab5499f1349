"""A short, seeded run of soak.py."""

from soak import soak


def test_a_mixed_load_loses_and_crosses_no_reply(tessera):
    outcome = soak(tessera, seconds=3, client_count=16, seed=1)
    assert outcome.done.keys() == {"plain", "slow_reader", "disconnect", "malformed"}
