"""A PLC's commands and its encoder, with no protocol."""

import pytest

from lastream.outputs.controls import Controls, JobState, JobStatus, Refusal, RefusedError
from lastream.outputs.plant.commands import Command, Commands, EncoderHistory
from lastream.outputs.plant.held import HeldValues
from tests.runs import wait_until

ONE_SCAN = {Command.TRIGGER: 7, Command.JOB: 2, Command.RESET: 1, Command.CHECK: 1}


def accepting_commands(held=None):
    """Commands for a station that accepts them all, and the list of those that it gets."""
    done = []

    def trigger(number):
        done.append(f"trigger {number}")
        return True

    controls = Controls(
        trigger=trigger,
        select=lambda job: done.append(f"job {job}"),
        begin_check=lambda: done.append("check"),
        cancel_check=lambda: None,
    )
    return Commands(controls, lambda: done.append("reset"), held or HeldValues()), done


def test_only_a_change_to_a_value_other_than_0_acts():
    commands, done = accepting_commands()
    assert not any(commands.write({Command.TRIGGER: value}) for value in (0, 5, 5, 6, 0, 6))
    assert done == ["trigger 5", "trigger 6", "trigger 6"]


def test_a_trigger_comes_after_the_job_of_the_same_write():
    commands, done = accepting_commands()
    assert not commands.write({Command.TRIGGER: 1, Command.JOB: 2, Command.RESET: 1})
    assert done == ["reset", "job 2", "trigger 1"]


def test_a_command_that_was_not_taken_can_be_written_again():
    controls, jobs = Controls(), []
    commands = Commands(controls, lambda: None, HeldValues())
    assert commands.write({Command.TRIGGER: 1}) == {Command.TRIGGER}
    assert commands.write({Command.JOB: 2}) == {Command.JOB}
    assert (commands.refused, commands.job[2:5]) == (3, (2, JobState.REFUSED, Refusal.NO_SUCH_JOB))
    controls.select = jobs.append
    assert not commands.write({Command.JOB: 2})
    assert (jobs, commands.refused, commands.job) == ([2], 1, controls.job)


def test_a_job_that_is_refused_only_once_it_has_been_read_sets_its_bit_too():
    controls = Controls(select=lambda number: None)
    commands = Commands(controls, lambda: None, HeldValues())
    commands.write({Command.JOB: 2})
    assert commands.refused == 0
    controls.job = JobStatus(1, "caps", 2, JobState.REFUSED, Refusal.INVALID)
    assert commands.refused == 2


@pytest.mark.parametrize("command", [Command.TRIGGER, Command.JOB])
@pytest.mark.parametrize("number", [-1, 70_000])
def test_a_number_that_fits_no_register_is_refused(command, number):
    commands, done = accepting_commands()
    with pytest.raises(RefusedError):
        commands.execute(command, number)
    assert (done, commands.job.asked) == ([], 0)


def start_run(path, events):
    held = HeldValues()
    held.load_and_keep_saving(path, events.append)
    return held, *accepting_commands(held)


def test_after_a_kill_only_a_held_job_acts_again(tmp_path):
    path = tmp_path / "held.json"
    events = []
    killed, commands, done = start_run(path, events)
    commands.write(ONE_SCAN)
    assert done == ["reset", "job 2", "check", "trigger 7"]
    wait_until(lambda: path.exists() and "trigger" in path.read_text())
    held, commands, done = start_run(path, events)
    commands.write(ONE_SCAN)
    commands.write(ONE_SCAN | {Command.TRIGGER: 8})
    assert (done, events) == (["job 2", "trigger 8"], [])
    killed.close()
    held.close()


@pytest.mark.parametrize("content", ["", "[7]", '{"trigger": null}', None])
def test_a_file_that_cannot_be_used_is_an_event_and_loses_no_trigger(tmp_path, content):
    path = tmp_path / "held.json"
    events = []
    if content is None:
        path.mkdir()
    else:
        path.write_text(content)
    held, commands, done = start_run(path, events)
    commands.write({Command.TRIGGER: 7})
    held.close()
    assert (done, {event.kind for event in events}) == (["trigger 7"], {"commands not remembered"})


def test_the_encoder_gives_its_count_at_an_earlier_moment():
    encoder = EncoderHistory()
    for count, now_ns in ((7, 100), (7, 150), (9, 200)):
        encoder.write(count, now_ns)
    assert [encoder.count_at(at_ns) for at_ns in (99, 100, 199, 200, 900)] == [0, 7, 7, 9, 9]
