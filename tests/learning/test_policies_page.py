import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/policies.md"


def test_the_example_finds_its_change():
    (code,) = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    exec(code, names := {})
    (change,) = names["bandit"].change_points
    assert 500 < change < 520
