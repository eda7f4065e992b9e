"""Tasks for a Celery worker. As a program, it calls them and checks their results."""

import os
import time

from celery import Celery

app = Celery("amqp091_celery", broker=os.environ["BROKER_URL"], backend="rpc://")


@app.task
def add(a, b):
    return a + b


@app.task(bind=True, acks_late=True)
def succeed_at_last(task):
    if task.request.retries < 2:
        raise task.retry(countdown=0.1)
    return task.request.retries


@app.task
def now():
    return time.time()


if __name__ == "__main__":
    # The worker holds these, so the others pass only if it can raise its prefetch.
    for _ in range(3):
        add.apply_async((0, 0), countdown=3600)
    assert add.delay(2, 3).get(timeout=60) == 5
    assert succeed_at_last.delay().get(timeout=30) == 2
    asked_at = time.time()
    assert now.apply_async(countdown=1).get(timeout=30) >= asked_at + 1
    assert len(app.control.ping(timeout=30, limit=1)) == 1
    print("all passed")
