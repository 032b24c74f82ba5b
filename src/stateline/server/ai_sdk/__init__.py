"""The Vercel AI SDK's UI message stream, which its `useChat` speaks."""
