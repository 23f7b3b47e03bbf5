from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.relay.urls import escape_login, redact_arguments, redact_urls, reduce_to_origin

PASSWORDS = st.text("QZ7@#/?:&! é'", min_size=1, max_size=12).map(lambda text: f"Q{text}Z")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rtsp://admin:p@ss#1/2@cam:554/live", "rtsp://***@cam:554/live"),
        ("failed: 'rtsp://a:b@one/x' and rtsp://c:d@two/y", "failed: 'rtsp://***@one/x' and rtsp://***@two/y"),
        ("rtsp://cam/live?user=admin&password=a&b#c\nnext", "rtsp://cam/live?user=admin&password=***\nnext"),
        ("rtsp://cam/user=admin_password=abc_channel=1.sdp", "rtsp://cam/user=admin_password=***"),
        ("rtsp://cam/live?PWD=a@b", "rtsp://***"),
        ("rtsp://u:pass=1@cam/live", "rtsp://***"),
        ("https://host/whip?access_token=abc", "https://host/whip?access_token=***"),
        ("rtsp://cam:554/live?channel=1", "rtsp://cam:554/live?channel=1"),
        ("rtmp://127.0.0.1:1935/live/se/sa?me", "rtmp://127.0.0.1:1935/live/***"),
        ("RTMPS://[::1]/sesame", "RTMPS://[::1]/***"),
        ("srt://host:8890?streamid=publish:cam:sesame", "srt://host:8890?streamid=***"),
        ("Cannot read rtsp:/admin:sesame@cam/frames.jsonl", "Cannot read rtsp://***@cam/frames.jsonl"),
        ("Cannot use 'rtsp://admin:sesa for --psnr", "Cannot use 'rtsp://*** for --psnr"),
        ("Write http://HOST:PORT/whip or http://cam:80.", "Write http://HOST:PORT/whip or http://cam:80."),
        ("clips/me@home.mp4", "clips/me@home.mp4"),
    ],
)
def test_credentials_are_redacted_idempotently(text, expected):
    assert redact_urls(text) == expected
    assert redact_urls(expected) == expected


@given(PASSWORDS, st.sampled_from(["rtsp://admin:{}@cam/live", "Error 5: 'rtsp://cam/live?u=1&pwd={}'"]))
def test_no_character_of_a_password_remains(password, pattern):
    assert not set(redact_urls(pattern.format(password))) & set("QZ7")


@given(PASSWORDS, st.sampled_from(["", "/live", "/a/b?channel=1&mail=a@b"]))
def test_an_unescaped_password_parses_with_the_correct_host(password, path):
    parts = urlsplit(escape_login(f"RTSP://admin:{password}@cam.lan:554{path}"))
    assert (parts.hostname, parts.port, unquote(parts.password)) == ("cam.lan", 554, password)


@pytest.mark.parametrize("url", ["rtsp://u:a%40b@cam/x", "rtsp://cam:554/x?pwd=a@b", "rtsp://[::1]:554/x"])
def test_a_valid_url_is_unchanged(url):
    assert escape_login(url) == url


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("RTSPS://admin:p@ss#1/2@cam:322/sesame?a=1", "rtsps://cam:322"),
        ("rtsp://[::1]:554?token=sesame", "rtsp://[::1]:554"),
        ("rtmp://127.0.0.1:1935/live/sesame", "rtmp://127.0.0.1:1935"),
        ("rtsp://admin:123/a=b@cam/live", "rtsp://***"),
        ("rtsp://admin:sesame", "rtsp://***"),
        ("clips/me@home.mp4", "clips/me@home.mp4"),
    ],
)
def test_only_the_origin_of_a_url_is_kept(source, expected):
    assert reduce_to_origin(source) == reduce_to_origin(expected) == expected


@given(PASSWORDS, st.sampled_from(["rtsp://admin:{}@cam/QZ7", "admin:{}@cam"]), st.sampled_from([str, repr, Path]))
def test_no_secret_of_a_quoted_argument_remains(password, pattern, convert):
    argument = pattern.format(password)
    assert not set(redact_arguments(f"Cannot read {convert(argument)}.", ["report", argument])) & set("QZ7")
