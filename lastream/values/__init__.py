"""The plain values that every layer passes on: frames, shapes, parts, verdicts, notices and errors."""
