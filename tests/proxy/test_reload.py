"""The proxy follows its configuration file, and SIGHUP."""

import signal
import threading

import psutil
import pytest
import yaml

from tests.support.process import fetch, wait_for
from tests.support.streams import chat, chat_end
from tests.support.upstream import TIMEOUT_S, Upstream
from tests.support.variants import with_patch

EVENTS = [chat("a"), chat_end(1_000_000)]


def changed(proxy, **settings):
    return yaml.safe_dump(yaml.safe_load(proxy.config_path.read_text()) | settings)


def hang_up(proxy, result="success"):
    before = proxy.metric("config_reloads_total", result=result)
    proxy.process.send_signal(signal.SIGHUP)
    wait_for(lambda: proxy.metric("config_reloads_total", result=result) > before)


def test_sighup_reopens_the_log_and_streams_keep_what_they_started_with(start_proxy, upstream):
    caller, finish = start_proxy(prices={"m-2026": {"input": 0, "output": 1}}), threading.Event()
    proxy = caller.proxy
    caller.call()
    caller.record()
    upstream.script = lambda served: (finish.wait(TIMEOUT_S), served.stream(EVENTS))
    with caller.start() as in_flight, Upstream() as other:
        wait_for(lambda: len(upstream.request_lines) == 2)
        other.script = lambda served: served.stream(EVENTS)
        rotated = proxy.log_path.rename(proxy.log_path.with_suffix(".1"))
        prices, objectives = {"m-2026": {"input": 0, "output": 3}}, {"ttft_seconds": 600}
        proxy.config_path.write_text(
            changed(proxy, routes={"up": other.route}, prices=prices, objectives=objectives)
        )
        hang_up(proxy)
        wait_for(proxy.log_path.exists)
        assert (caller.call().status, len(other.request_lines), caller.record()["cost"]) == (200, 1, 3)
        finish.set()
        assert (in_flight.status(), in_flight.read_body()) == (200, b"".join(EVENTS))
    assert caller.records(2)[1]["cost"] == 1
    assert len(rotated.read_text().splitlines()) == 1


def test_a_configmaps_swap_of_links_is_followed_and_keys_that_need_a_restart_are_named(start_proxy, upstream):
    caller = start_proxy()
    proxy, folder = caller.proxy, caller.proxy.config_path.parent
    text = changed(proxy, routes={"new": upstream.route}, limits={"max_in_flight": 1})
    for version, content in (("v1", proxy.config_path.read_text()), ("v2", text)):
        (folder / version).mkdir()
        (folder / version / "config.yaml").write_text(content)
        (folder / "link").symlink_to(version)
        (folder / "link").replace(folder / "..data")
        if version == "v1":
            (folder / "link").symlink_to("..data/config.yaml")
            (folder / "link").replace(proxy.config_path)
    wait_for(lambda: caller.call("new").status == 200)
    assert caller.call("up").status == 404
    assert "only after a restart: limits." in proxy.stderr()


def test_a_bad_file_keeps_the_old_settings_until_it_is_mended(start_proxy):
    caller = start_proxy()
    proxy, good = caller.proxy, caller.proxy.config_path.read_text()
    for bad in ("routes: [", changed(proxy, routes={"up": {"upstream": "ftp://a"}}), "", "# nothing\n", None):
        proxy.config_path.unlink() if bad is None else proxy.config_path.write_text(bad)
        hang_up(proxy, "failure")
        assert (caller.call().status, proxy.metric("config_last_reload_successful")) == (200, 0)
    assert "routes.up.upstream" in proxy.stderr()
    proxy.config_path.write_text(good)
    hang_up(proxy)
    assert proxy.metric("config_last_reload_successful") == 1


ONLY_IN_THREADS = with_patch("""
import pathlib, ssl, sys, threading, yaml
def say_if_on_the_loop(name):
    if threading.current_thread() is threading.main_thread() and pathlib.Path("started").exists():
        print("on the loop:", name, file=sys.stderr, flush=True)
def watched(function):
    return lambda *arguments, **options: say_if_on_the_loop(function) or function(*arguments, **options)
yaml.load, yaml.parse = watched(yaml.load), watched(yaml.parse)
ssl.create_default_context = watched(ssl.create_default_context)
sys.addaudithook(lambda event, what: event == "import" and "boto" in what[0] and say_if_on_the_loop(what[0]))
""")


def test_a_reload_does_its_slow_work_off_the_event_loop(start_proxy, tls_upstream, tmp_path):
    proxy = start_proxy(options={"command": ONLY_IN_THREADS, "cwd": tmp_path}).proxy
    (tmp_path / "started").touch()
    signing = {"upstream": tls_upstream.url, "aws_sign": True, "region": "us-east-1"}
    proxy.config_path.write_text(changed(proxy, routes={"up": signing}))
    hang_up(proxy)
    assert "on the loop" not in proxy.stderr()


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux has all of 127.0.0.0/8")
def test_an_admin_port_on_one_address_also_answers_on_localhost(start_proxy):
    proxy = start_proxy(admin_listen="127.0.0.9:0").proxy
    assert proxy.admin_url.startswith("http://127.0.0.9:")
    assert fetch(proxy.admin_url.replace("127.0.0.9", "127.0.0.1") + "/healthz") == "ok\n"
