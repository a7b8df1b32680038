import ipaddress

import psutil
import pytest


def test_wandb_takes_the_settings_of_the_suite():
    import wandb

    settings = wandb.setup().settings
    assert settings.mode == "offline"
    assert settings.x_disable_stats is settings.x_disable_meta is settings.disable_git is True
    assert settings.x_disable_machine_info is True
    for address in (settings.base_url, settings.x_stats_coreweave_metadata_base_url):
        assert address.startswith("http://127.0.0.1:")


@pytest.mark.slow
def test_the_ray_session_runs_tasks_and_connects_only_to_loopback(ray_session):
    assert ray_session.get(ray_session.remote(lambda: 6 * 7).remote()) == 42
    peers = [connection.raddr for connection in psutil.Process().net_connections()]
    addresses = {ipaddress.ip_address(peer.ip.removeprefix("::ffff:")) for peer in peers if peer}
    assert addresses and all(address.is_loopback for address in addresses)
