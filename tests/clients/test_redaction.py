import json
from urllib.parse import urlsplit

import httpx
import pytest

from hintrl_client import InputError
from hintrl_client.redaction import clean_key, quote_reply, without_passwords, without_secret_flags, without_secrets
from hintrl_services.common.urls import check_redis_url, parse_database_url, postgres_name
from tests.support.secrets import KEY, leaked, mistyped_urls


@pytest.mark.parametrize("scheme", ["postgresql", "redis", "http"])
def test_no_way_to_mistype_a_url_shows_its_password(scheme):
    lone_user = f"postgresql://me{KEY}@127.0.0.1:1/0"  # which is a right URL. `postgres_name` hides its user.
    assert {url for url in mistyped_urls(scheme, 1) if leaked(without_secrets(url))} <= {lone_user}


def test_a_database_or_redis_url_is_refused_or_has_its_password_in_its_place():
    for url in mistyped_urls("postgresql", 1):
        try:
            parsed = parse_database_url(url)
            assert parsed.host == "127.0.0.1", url
            shown = f"{postgres_name(parsed)} {parsed.host} {parsed.database}"
        except InputError as error:
            shown = f"{error} {error.__cause__} {error.__context__}"
        assert not leaked(shown), url
    for url in mistyped_urls("redis", 1):
        try:
            shown = urlsplit(check_redis_url(url)).hostname
            assert shown == "127.0.0.1", url
        except InputError as error:
            shown = f"{error} {error.__cause__} {error.__context__}"
        assert not leaked(shown), url


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://me:p/w?#@db:5432/audit?sslmode=require", "postgresql://me:***@db:5432/audit?sslmode=require"),
        ("postgresql://me@azure:pw@db/audit", "postgresql://me@azure:***@db/audit"),
        ("postgresql://me@[::1]/audit?password=pw", "postgresql://me@[::1]/audit?password=***"),
        ("postgresql:///audit?host=/run/postgresql", "postgresql:///audit?host=/run/postgresql"),
        ("postgresql://me:pässwort@db/prüfung", "postgresql://me:***@db/prüfung"),
        ("sqlite:///my runs/a@b:c.db", "sqlite:///my runs/a@b:c.db"),
    ],
)
def test_a_right_database_url_is_taken_and_stays_readable(url, shown):
    assert parse_database_url(f" {url}\r\n") == parse_database_url(url)
    assert without_secrets(url) == shown


@pytest.mark.parametrize(
    "url", ["redis://cache", "rediss://:p@ss@cache:6380/1?socket_timeout=1", "unix://me:pw@/run/redis.sock?db=2"]
)
def test_a_right_redis_url_is_taken(url):
    assert check_redis_url(url + "\r") == url


def test_flags_and_free_text_lose_their_secrets_and_nothing_else():
    words = ["--api-key", KEY, KEY, f"--hf-token={KEY}", f"--api-key {KEY}", f"HF_TOKEN={KEY}", f"s3://a:{KEY}@b"]
    assert not leaked(str(without_secret_flags([*words, "--config", json.dumps({"api_key": KEY})])))
    plain = ["--dtype", "bfloat16", "--compilation-config", '{"level": 3}', "--revision=a@b", "http://host:80/a"]
    assert without_secret_flags(plain) == plain
    assert without_passwords(f"extra (postgresql://me:{KEY}@db/a)") == "extra (postgresql://me:***@db/a)"
    assert without_passwords("'x' is not of the form key=value") == "'x' is not of the form key=value"


def test_a_key_loses_its_line_end_and_a_key_that_cannot_be_sent_is_refused_unquoted():
    assert {clean_key(key, "KEY") for key in (f"{KEY}\r", f"{KEY} ", f"\t{KEY}\r\n")} == {KEY}
    for key, cause in [(f"{KEY}é", "not ASCII"), (f"{KEY}\n{KEY}", "control"), (" \r", "white space")]:
        with pytest.raises(InputError, match=f"KEY .*{cause}") as refusal:
            clean_key(key, "KEY")
        assert not leaked(str(refusal.value))


@pytest.mark.parametrize("quoted", [KEY, KEY[:12], KEY[-9:], f"{KEY[:8]}*****{KEY[-4:]}"])
def test_a_reply_keeps_its_words_but_for_the_key_or_part_of_it(quoted):
    request = httpx.Request("GET", "http://teacher", headers={"authorization": f"Bearer {KEY}"})
    assert quote_reply(f"Incorrect API key:\n {quoted}. Try again.", request) == "Incorrect API key: ***. Try again."


def test_a_short_key_is_masked_only_as_a_word():
    request = httpx.Request("GET", "http://teacher", headers={"authorization": "Bearer x"})
    assert quote_reply("x is no key for max_tokens", request) == "*** is no key for max_tokens"


def test_the_values_of_our_own_query_parameters_stay_in_a_reply():
    request = httpx.Request("GET", "http://hints", params={"after": 0, "run": "quickstart (1a2b3c4d)", "key": KEY})
    said = "127.0.0.1 is in use by quickstart (9f8e7d6c), with "
    assert quote_reply(said + KEY, request) == said + "***"
