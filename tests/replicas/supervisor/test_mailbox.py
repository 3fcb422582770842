import pytest

from replicas.events import Content, Finish, TokenLogprob
from replicas.supervisor.supervised_job import Mailbox


async def test_each_choice_is_coalesced_ahead_of_its_finish():
    a, c = TokenLogprob(b"a", -1.0), TokenLogprob(b"c", -2.0)
    finish = Finish(0, "stop", None, 2, 0)
    mailbox = Mailbox()
    mailbox.put([Content(0, "a", (1,), (a,)), Content(1, "b", (2,))], None)
    mailbox.put([Content(0, "c", (3,), (c,)), finish, Content(1, "d", (4,))], None)
    assert await mailbox.take() == [Content(0, "ac", (1, 3), (a, c)), finish, Content(1, "bd", (2, 4))]


async def test_a_failure_follows_the_events_before_it():
    mailbox = Mailbox()
    mailbox.put([Content(0, "a", (1,))], KeyError("lost"))
    assert await mailbox.take() == [Content(0, "a", (1,))]
    with pytest.raises(KeyError, match="lost"):
        await mailbox.take()
