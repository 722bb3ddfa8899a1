from airflow_dql_lineage.group.layout_cache import cached_layout


def test_the_layout_of_a_commit_that_landed_meanwhile_is_not_kept_for_the_one_before(tmp_path):
    (project := tmp_path / "project").mkdir()
    model = project / "a.sql"

    def layout(edit=None):
        def make(needs):
            needs.add(project)
            if edit:
                model.write_text(edit)
            return {"steps": [], "hooks": [model.read_text()]}

        return cached_layout(tmp_path / "cache", [project], "key", {}, make)["hooks"]

    model.write_text("old")
    assert layout(edit="newer") == ["newer"]
    model.write_text("old")
    assert layout() == ["old"]
    assert layout(edit="not asked again") == ["old"]
