import ast
import re
from dataclasses import replace
from typing import Any

import pytest
from pandas.testing import assert_frame_equal

import jaxpl
from jaxpl.records.messages import Message, Topic
from tests.studies import make_table


@pytest.mark.parametrize("arguments", [{}, {"alpha": 0.08}, {"edges": 11}, {"select": "ebic"}])
def test_summary_is_short_and_its_arguments_reproduce_the_fit(arguments: dict[str, Any]) -> None:
    network = jaxpl.fit(make_table(), **arguments)
    lines = network.summary().splitlines()
    assert len(lines) == 4
    printed = {name: ast.literal_eval(value) for name, value in re.findall(r"(\w+)=('\w+'|[\d.]*\d)", lines[1])}
    assert len(printed) == 2
    assert_frame_equal(jaxpl.fit(make_table(), **printed).edges, network.edges)


def test_summary_lists_messages_by_urgency_and_omits_background(network: jaxpl.Network) -> None:
    messages = tuple(Message(topic, topic.value) for topic in reversed(Topic))
    result = replace(network, metadata=replace(network.metadata, messages=messages))
    assert result.summary().endswith("Notes:\n- convergence\n- result\n- data")
    assert result.run["notes"] == ["method", "data", "result", "convergence"]
