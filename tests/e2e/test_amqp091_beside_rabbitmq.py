"""The same random methods go to lanemq and to RabbitMQ 4. Replies, deliveries and the queues' figures must agree."""

import contextlib
import os
import random
import time

from harness.amqp091_sequences import TRANSACTED, Player, Sequence
from harness.rabbitmq import RabbitMq
from harness.waiting import PATIENCE
from pika import spec

SEEDS = range(int(os.environ.get("LANEMQ_SEEDS", 25)))
STEPS = 150


def settling(dice, players, channel):
    """Returns each broker's method for one outcome of the same deliveries, which may have been settled before."""
    tags = [{delivery: tag for tag, delivery in player.unacked[channel].items()} for player in players]
    if not tags[0]:
        return [spec.Basic.Ack(9999 * (dice.random() < 0.1), True)] * 2
    # What a commit requeues and what it publishes may reach a consumer in either order.
    delivery, kind = dice.choice(sorted(tags[0])), dice.randrange(2 if channel == TRANSACTED else 5)
    multiple = dice.random() < 0.3 and tags[0] == tags[1]
    methods = []
    for player, tag in zip(players, (each[delivery] for each in tags), strict=True):
        for settled in [
            each for each in player.unacked[channel] if each == tag or (multiple and kind < 4 and each < tag)
        ]:
            del player.unacked[channel][settled]
        choices = [
            *[spec.Basic.Ack(tag, multiple)] * 2,
            *(spec.Basic.Nack(tag, multiple, requeue) for requeue in (True, False)),
        ]
        methods.append([*choices, spec.Basic.Reject(tag, True)][kind])
    return methods


def until_agreed(players, queues):
    """RabbitMQ's queues work beside its channels, so it may take a moment to get where lanemq is."""
    deadline = time.monotonic() + PATIENCE
    while True:
        ours, theirs = (player.state(queues) for player in players)
        if ours == theirs:
            return
        differing = {
            key: (ours[0].get(key), theirs[0].get(key))
            for key in ours[0] | theirs[0]
            if ours[0].get(key) != theirs[0].get(key)
        }
        assert time.monotonic() < deadline, (
            differing,
            [pair for pair in zip(ours[1], theirs[1], strict=True) if pair[0] != pair[1]],
        )


def play(seed, players, told):
    dice = random.Random(seed)
    sequence = Sequence(dice, f"s{seed}")
    steps = [(method, None) for method in sequence.opening()]
    for _ in range(STEPS):
        channel = sequence.channel()
        consumers = [
            method.consumer_tag for on, method, _ in told if on == channel and isinstance(method, spec.Basic.Consume)
        ]
        step, content = steps.pop() if steps else sequence.step(channel, consumers[-2:])
        if step == "disconnect":
            told.append((channel, step, None))
            for player in players:
                player.disconnect(channel[0])
        else:
            methods = settling(dice, players, channel) if step == "settle" else [step, step]
            told.append((channel, methods[0], content))
            ours, theirs = (
                player.play(channel, method, content) for player, method in zip(players, methods, strict=True)
            )
            assert ours == theirs
        until_agreed(players, [*sequence.queues, sequence.rejecting_queue])


def test_random_sequences_have_the_same_outcome(broker, tmp_path):
    deliveries, failures = 0, []
    with contextlib.closing(RabbitMq(tmp_path, [("/", "unused", {})])) as rabbit:
        for seed in SEEDS:
            players, told = [Player(broker.port("amqp")), Player(rabbit.amqp_port)], []
            try:
                play(seed, players, told)
            except AssertionError as error:
                failures.append(seed)
                print(f"seed {seed} differs after", *told, str(error), sep="\n")
            deliveries += sum(
                len(events)
                for (_, kind), events in players[0].history.items()
                if kind[0] in "cg" and kind != "confirms"
            )
            for player in players:
                player.close()
    assert not failures
    assert deliveries > 10 * len(SEEDS)
