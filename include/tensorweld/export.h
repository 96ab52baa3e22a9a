#pragma once

/// Marks what the shared libraries export.
#if !defined(_WIN32)
#define TENSORWELD_API __attribute__((visibility("default")))
#elif defined(TENSORWELD_SHARED)
#define TENSORWELD_API __declspec(dllimport)
#else
#define TENSORWELD_API __declspec(dllexport)
#endif
