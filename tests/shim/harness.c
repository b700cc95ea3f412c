/*
 * Stands in for Slurm around the shim. It shows how the shim treats memory, and nothing about Slurm.
 *
 * Usage: harness allocator|local|remote < SCRIPT, where the script's words each end in NUL:
 *   init, post_opt, task_init, task_exit   call that entry point
 *   option NAME VALUE, bare NAME           give an option, with or without a value
 *   job NAME VALUE                         set a variable of the job
 *   step N, task N, status N               set what spank_get_item gives
 *   fail                                   make every later call to Slurm fail
 * It prints each variable as KIND, NAME=VALUE and NUL: "C" for the hooks', "J" for the job's, "E" for its own.
 */
#define _GNU_SOURCE
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <slurm/spank.h>

#define JOB 812
#define ROOM 64

extern char **environ;

static spank_context_t context;
static struct spank_option registered[ROOM];
static size_t option_count;
static char *job[ROOM + 1], *control[ROOM + 1];
static uint32_t step, task;
static int status;
static bool failing;

static char **slot(char **table, const char *name)
{
	size_t length = strlen(name);

	while (*table && (strncmp(*table, name, length) || (*table)[length] != '='))
		table++;
	return table;
}

static spank_err_t put(char **table, const char *name, const char *value)
{
	char **entry = slot(table, name);

	if (failing || entry == table + ROOM)
		return ESPANK_ERROR;
	free(*entry);
	if (asprintf(entry, "%s=%s", name, value) < 0)
		abort();
	return ESPANK_SUCCESS;
}

spank_context_t spank_context(void)
{
	return context;
}

int spank_remote(spank_t spank)
{
	return context == S_CTX_REMOTE;
}

spank_err_t spank_option_register(spank_t spank, struct spank_option *option)
{
	registered[option_count++] = *option;
	return ESPANK_SUCCESS;
}

spank_err_t spank_job_control_setenv(spank_t spank, const char *name, const char *value, int overwrite)
{
	return put(control, name, value);
}

spank_err_t spank_setenv(spank_t spank, const char *name, const char *value, int overwrite)
{
	return put(job, name, value);
}

spank_err_t spank_getenv(spank_t spank, const char *name, char *buffer, int size)
{
	const char *entry = *slot(job, name);

	if (failing || !entry)
		return ESPANK_ENV_NOEXIST;
	/* The sanitizer then sees a size that is more than the buffer's, however short the value. */
	memset(buffer, 'x', (size_t)size);
	return snprintf(buffer, (size_t)size, "%s", entry + strlen(name) + 1) < size ? ESPANK_SUCCESS : ESPANK_NOSPACE;
}

spank_err_t spank_get_item(spank_t spank, spank_item_t item, ...)
{
	va_list arguments;

	if (failing && item != S_JOB_ID)
		return ESPANK_ERROR;
	va_start(arguments, item);
	if (item == S_JOB_ENV)
		*va_arg(arguments, char ***) = job;
	else if (item == S_TASK_EXIT_STATUS)
		*va_arg(arguments, int *) = status;
	else if (item == S_JOB_ID || item == S_JOB_STEPID || item == S_TASK_GLOBAL_ID)
		*va_arg(arguments, uint32_t *) = item == S_JOB_ID ? JOB : item == S_JOB_STEPID ? step : task;
	else
		abort();
	va_end(arguments);
	return ESPANK_SUCCESS;
}

/* Each word has an allocation of just its size, so that reading past its end is caught. */
static char *next_word(void)
{
	char *line = NULL, *word;
	size_t size = 0;

	word = getdelim(&line, &size, '\0', stdin) > 0 ? strdup(line) : NULL;
	free(line);
	return word;
}

static int give_option(const char *name, const char *value)
{
	for (size_t i = 0; i < option_count; i++)
		if (strcmp(registered[i].name, name) == 0)
			return registered[i].cb(registered[i].val, value, context == S_CTX_REMOTE);
	abort();
}

static int obey(const char *verb)
{
	char *first, *second = NULL;
	int result = 0;

	if (strcmp(verb, "init") == 0)
		return slurm_spank_init(NULL, 0, NULL);
	if (strcmp(verb, "post_opt") == 0)
		return slurm_spank_init_post_opt(NULL, 0, NULL);
	if (strcmp(verb, "task_init") == 0)
		return slurm_spank_task_init(NULL, 0, NULL);
	if (strcmp(verb, "task_exit") == 0)
		return slurm_spank_task_exit(NULL, 0, NULL);
	if (strcmp(verb, "fail") == 0) {
		failing = true;
		return 0;
	}
	first = next_word();
	if (strcmp(verb, "option") == 0)
		result = give_option(first, second = next_word());
	else if (strcmp(verb, "bare") == 0)
		result = give_option(first, NULL);
	else if (strcmp(verb, "job") == 0)
		result = (int)put(job, first, second = next_word());
	else if (strcmp(verb, "step") == 0)
		step = (uint32_t)strtoul(first, NULL, 0);
	else if (strcmp(verb, "task") == 0)
		task = (uint32_t)strtoul(first, NULL, 0);
	else if (strcmp(verb, "status") == 0)
		status = atoi(first);
	else
		abort();
	free(first);
	free(second);
	return result;
}

static void show(char kind, char **table)
{
	while (*table)
		printf("%c%s%c", kind, *table++, '\0');
}

int main(int argc, char **argv)
{
	context = argv[1][0] == 'a' ? S_CTX_ALLOCATOR : argv[1][0] == 'l' ? S_CTX_LOCAL : S_CTX_REMOTE;
	for (char *verb; (verb = next_word()); free(verb))
		if (obey(verb))
			abort();
	show('C', control);
	show('J', job);
	show('E', environ);
	return 0;
}
