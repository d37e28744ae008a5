/* Trains a plan on examples that this program streams to the fl-client command.
 *
 *   cc examples/hosts/host.c -o host
 *   ./host plans/digits/plan.pb update.ckp
 */
#define _POSIX_C_SOURCE 200809L
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

enum { EXAMPLES = 500, PIXELS = 64, CLASSES = 10 };

/* A JSON array, since its closing bracket tells a whole stream from that of a host that crashed. */
static void write_examples(FILE *stream) {
  fputs("[", stream);
  /* A write fails once the command has ended, as when the plan needs no more. Its result says why. */
  for (int row = 0; row < EXAMPLES && !ferror(stream); row++) {
    int label = row % CLASSES; /* your app's data goes here */
    fprintf(stream, "%s\n{\"y\": %d, \"x\": [", row ? "," : "", label);
    for (int pixel = 0; pixel < PIXELS; pixel++) {
      /* Under setlocale(), keep LC_NUMERIC at "C", or this writes 0,5. */
      fprintf(stream, "%s%.9g", pixel ? "," : "", pixel % CLASSES == label ? 1.0 : 0.125);
    }
    fputs("]}", stream);
  }
  fputs("]\n", stream);
}

/* The text after the first such key. It does for two plain values; for more, use your app's JSON library. */
static const char *value_of(const char *json, const char *key) {
  const char *found = strstr(json, key);
  return found ? found + strlen(key) + strspn(found + strlen(key), ": \"") : "";
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s PLAN UPDATE\n", argv[0]);
    return 2;
  }
  int examples[2];
  FILE *report = tmpfile(); /* unlike a pipe, it cannot fill up while we are still writing */
  if (!report || pipe(examples) != 0) {
    perror("host");
    return 1;
  }

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, examples[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, fileno(report), STDOUT_FILENO);
  posix_spawn_file_actions_addclose(&files, examples[1]); /* or its input would never end */
  char *command[] = {"fl-client", "run-plan", argv[1], "--examples", "-", "--output", argv[2], "--json", NULL};
  pid_t child;
  int error = posix_spawnp(&child, command[0], &files, NULL, command, environ);
  posix_spawn_file_actions_destroy(&files);
  close(examples[0]);
  if (error) {
    fprintf(stderr, "Cannot start fl-client: %s\n", strerror(error));
    return 1;
  }

  signal(SIGPIPE, SIG_IGN);
  FILE *stream = fdopen(examples[1], "w");
  if (!stream) {
    perror("host");
    return 1;
  }
  write_examples(stream);
  fclose(stream);

  int status;
  char *json = NULL;
  size_t capacity = 0;
  if (waitpid(child, &status, 0) < 0 || !WIFEXITED(status) || fseek(report, 0, SEEK_SET) != 0 ||
      getline(&json, &capacity, report) < 0) {
    fputs("fl-client ended without a result.\n", stderr);
    return 1;
  }
  const char *outcome = value_of(json, "\"outcome\"");
  printf("%.*s after %ld examples\n", (int)strcspn(outcome, "\""), outcome,
         strtol(value_of(json, "\"example_count\""), NULL, 10));
  free(json);
  return WEXITSTATUS(status); /* 0 only if the update was written */
}
