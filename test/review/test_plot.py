from converting import rigsync
from foreign import clean


def test_the_page_shows_every_stream_and_its_gap(tmp_path):
    take = clean()
    take.messages = [m for m in take.messages if m.stream != "ft" or not 0.4 < take.at_s(m) < 0.7]
    bag, rig = take.write(tmp_path / "bag"), take.write_rig(tmp_path / "rig.yaml")
    assert rigsync("plot", bag, "--rig", rig, "--out", tmp_path / "a.svg").code == 0
    page = (tmp_path / "a.svg").read_text()
    for text in (*take.rig_file.rig.streams, "Corrected: 42 ms, given", "holds no clock state"):
        assert f"{text} -->" in page
    assert page.count("fill: #d1242f") == 4
    assert rigsync("plot", bag, "--rig", rig, "--out", tmp_path / "a.txt").code == 2
