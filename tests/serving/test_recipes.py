"""The recipes need nothing of the server or of a device: they are in the plan."""

import concurrent.futures

import pytest

import fl_client
from tests.support.recipes import CLIENTS, ROUNDS, assert_is_the_simulators, build_with_every_recipe


@pytest.mark.parametrize("secure", [False, True])
def test_devices_train_every_recipe_as_the_simulator_does(secure, serve, tmp_path):
    built, shares = build_with_every_recipe(tmp_path / "plan", secure_aggregation=secure)
    server = serve(server_plan=built.server_plan, clients_per_round=CLIENTS, rounds=ROUNDS)

    def take_part(share):
        with fl_client.CheckInClient(server.url, state_dir=tmp_path / share.stem) as client:
            return client.check_in("app/pop", examples=share, if_early="go").outcome

    with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
        for number in range(1, ROUNDS + 1):
            assert set(pool.map(take_part, shares)) == {fl_client.Outcome.SUCCESS}
            server.round(number)
    assert_is_the_simulators(server.close().state, built, shares)
