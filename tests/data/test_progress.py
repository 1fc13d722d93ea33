from unittest import mock

from candlewick_data import progress


def test_a_slow_first_step_does_not_swell_the_time_left():
    clock = mock.Mock(monotonic=mock.Mock(side_effect=[0, 80, 90]))
    with mock.patch.multiple(progress, time=clock, log=mock.DEFAULT) as patched:
        patched["log"].isEnabledFor.return_value = False
        steps = progress.Progress("predictor", 8)
        steps.advance()
        steps.advance()
    lines = [call.args[0] for call in patched["log"].info.call_args_list]
    assert lines == ["predictor 1/8", "predictor 2/8, 0:01:00 left"]
