from edgeeval.cli import console


def test_a_log_gives_no_time_left_before_a_whole_batch_is_done(monkeypatch, capsys):
    monkeypatch.setattr(console, "_LOG_EVERY_S", 0)
    with console.Console().task("Generating", 96) as advance:
        for _ in range(33):
            advance()
    lines = capsys.readouterr().err.splitlines()
    assert lines[1] == "Generating: 1/96"
    assert [line.endswith(" left") for line in lines] == [False] * 32 + [True] * 2
