import pytest

from eranos import InputError, Study


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("range = [0, 2]", "rnage = [0, 2]", "line 9: .*'rnage'; did you mean 'range'"),
        ("[privacy]", "[privcy]", "line 10: .*did you mean 'privacy'"),
        ("scale = 2", '"Scale" = 2', "line 5: .*did you mean 'scale'"),
        ("delta = 1e-6", "delta = 5", "line 11: privacy.delta"),
        ("levels", "level", "line 7: .*did you mean 'levels'"),
    ],
)
def test_a_mistyped_key_gets_its_line_and_the_nearest_key(old, new, message, tmp_path):
    text = (
        'name = "s"  # rnage = no\n[target]\ncolumn = "y"\nrange = [0, 1]\nscale = 2\n[features]\n'
        "c = { levels = [1, 2] }\n[features.x]\nrange = [0, 2]\n[privacy]\ndelta = 1e-6\n"
    )
    (tmp_path / "s.toml").write_text(text.replace(old, new), newline="\r\n")
    with pytest.raises(InputError, match=f"s.toml, {message}"):
        Study.load(tmp_path / "s.toml")
