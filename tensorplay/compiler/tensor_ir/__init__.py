"""The tensor IR: real-valued primitives on symbolic shapes, simplified as they are built."""
