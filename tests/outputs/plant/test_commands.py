"""A PLC's commands and its encoder, with no protocol."""

from lastream.outputs.controls import Controls
from lastream.outputs.plant.commands import Command, Commands, Encoder


def obedient():
    done = []
    controls = Controls(lambda number: not done.append(f"trigger {number}"), lambda job: done.append(f"job {job}"))
    return Commands(controls, lambda: done.append("reset")), done


def test_only_a_change_to_a_value_other_than_0_acts():
    commands, done = obedient()
    assert all(commands.write({Command.TRIGGER: value}) for value in (0, 5, 5, 6, 0, 6))
    assert done == ["trigger 5", "trigger 6", "trigger 6"]


def test_a_trigger_comes_after_the_job_of_the_same_write():
    commands, done = obedient()
    assert commands.write({Command.TRIGGER: 1, Command.JOB: 2, Command.RESET: 1})
    assert done == ["reset", "job 2", "trigger 1"]


def test_a_command_that_was_not_taken_can_be_written_again():
    controls, jobs = Controls(), []
    commands = Commands(controls, lambda: None)
    assert not commands.write({Command.TRIGGER: 1})
    assert not commands.write({Command.JOB: 2})
    controls.select = jobs.append
    assert commands.write({Command.JOB: 2})
    assert jobs == [2]


def test_the_encoder_gives_its_count_at_an_earlier_moment():
    encoder = Encoder()
    for count, now_ns in ((7, 100), (7, 150), (9, 200)):
        encoder.write(count, now_ns)
    assert [encoder.count_at(at_ns) for at_ns in (99, 100, 199, 200, 900)] == [0, 7, 7, 9, 9]
