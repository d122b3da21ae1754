from hintrl.runtime import display


def test_a_verbose_log_names_each_activity_and_gives_its_share_every_few_seconds(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(display.time, "monotonic", lambda: clock[0])
    for lines in (display.LineProgress(), display.LineProgress(verbose=True)):
        lines.begin("measuring", 5)
        for _ in range(5):
            clock[0] += 2
            lines.advance()
    assert capsys.readouterr().err.splitlines() == ["measuring", "measuring 40%", "measuring 80%"]
