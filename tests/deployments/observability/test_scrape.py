from prometheus_client.parser import text_string_to_metric_families

from deployments.observability.scrape import merged

PAGE = """# HELP ray_gramserve_resumes_total Moved
# TYPE ray_gramserve_resumes_total counter
ray_gramserve_resumes_total{application="ours"} %d
ray_gramserve_resumes_total{application="theirs"} 9
# TYPE ray_tasks gauge
ray_tasks{application="ours"} 9
"""


def test_nodes_share_each_family_and_a_silent_one_is_named():
    page = merged({"a": PAGE % 1, "b": None, "c": PAGE % 2}, "ours").decode()
    families = text_string_to_metric_families(page)
    assert [(each.name, {s.labels["node"]: s.value for s in each.samples}) for each in families] == [
        ("ray_gramserve_node_up", {"a": 1, "b": 0, "c": 1}),
        ("ray_gramserve_resumes", {"a": 1, "c": 2}),
    ]
