from collections import defaultdict

from replicas.events import Content


def run(core, *jobs):
    """Each job's events, or the exception that it failed with."""
    events, failures = defaultdict(list), {}
    for job in jobs:
        core.add(job)
    while core.has_work:
        progress = core.step()
        failures |= progress.failures
        for job, news in progress.events.items():
            events[job] += news
    return [failures.get(job, events[job]) for job in jobs]


def joined(events, field, choice=0):
    contents = [event for event in events if isinstance(event, Content) and event.choice == choice]
    return [item for content in contents for item in getattr(content, field)]
