"""The program's entry. It is kept bare, so that the first thing done is to make a reload harmless."""

import signal


def main() -> None:
    if hasattr(signal, "SIGUSR1"):  # it waits until a run is there to take it
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    from lastream import cli

    cli.main()


if __name__ == "__main__":
    main()
