/*
 * The --checkpoint-* options for sbatch, salloc and srun. The rules are the agent's.
 *
 * The plugin is listed as "optional", because a stale "required" one stops every submission.
 * Slurm ignores what an optional plugin returns, so this one refuses by ending the process.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <slurm/slurm.h>
#include <slurm/spank.h>

SPANK_PLUGIN(checkpoint_pool, 1)

#ifndef RUN
#define RUN "/run/checkpoint-pool"
#endif
#define PREFIX "checkpoint-"
#define INSIDE_JOB "SCKPT_JOB"
#define CONTAINER_LIST "APPTAINER_MOUNT"
#define CONTAINER_MOUNT "type=bind,src=" RUN ",dst=" RUN
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

extern char **environ;

/* The first is the one that turns the feature on. */
static struct spank_option options[] = {
	{.name = PREFIX "pool", .arginfo = "NAME", .usage = "give the job $CHECKPOINT_DIR in this pool"},
	{.name = PREFIX "size", .arginfo = "SIZE", .usage = "fixed size of the volume, such as 500G"},
	{.name = PREFIX "keep", .arginfo = "RULES", .usage = "checkpoints to keep: 5, or last=5,every=6h"},
	{.name = PREFIX "expire", .arginfo = "TIME", .usage = "how long they stay after the job, such as 14d"},
	{.name = PREFIX "when", .arginfo = "WHEN", .usage = "snapshot when: settled, marker:GLOB or request"},
	{.name = PREFIX "ignore", .arginfo = "GLOBS", .usage = "files that neither cause nor block a snapshot"},
	{.name = PREFIX "signal", .arginfo = "[B:]SIG[@SECONDS]", .usage = "signal that makes the job save"},
	{.name = PREFIX "every", .arginfo = "TIME", .usage = "also send that signal on a schedule"},
	{.name = PREFIX "verify", .arginfo = "COMMAND", .usage = "the job's own check of a restored directory"},
	{.name = PREFIX "partitions", .arginfo = "LIST", .usage = "alternate partitions in order, or none"},
	{.name = PREFIX "continue", .arginfo = "N", .usage = "requeue at the time limit, up to N times"},
	{.name = PREFIX "retry", .arginfo = "N", .usage = "requeue when the script fails, up to N times"},
	{.name = PREFIX "name", .arginfo = "NAME", .usage = "continue your series of this name"},
	{.name = PREFIX "from", .arginfo = "REF", .usage = "start from a clone of this checkpoint"},
	{.name = PREFIX "copy-to", .arginfo = "DIR", .usage = "copy the last good state here at the end"},
	{.name = PREFIX "layout", .arginfo = "LAYOUT", .usage = "on several nodes: shared or per-node"},
};
static char *values[COUNT(options)];
static bool step_of_job, first_step;

__attribute__((noreturn)) static void refuse(const char *why)
{
	dprintf(STDERR_FILENO, "checkpoint-pool: %s\n", why);
	_exit(1);
}

/* Reads to the end, or until the buffer is full. Returns the length, with a NUL after it. */
static size_t read_all(int fd, char *buffer, size_t size)
{
	size_t length = 0;

	while (length < size - 1) {
		ssize_t got = read(fd, buffer + length, size - 1 - length);

		if (got > 0)
			length += (size_t)got;
		else if (got == 0 || errno != EINTR)
			break;
	}
	buffer[length] = '\0';
	return length;
}

/* Submission */

static int remember(int index, const char *value, int remote)
{
	(void)remote;
	free(values[index]);
	values[index] = strdup(value ? value : "");
	return values[index] ? 0 : -1;
}

/* A job that is submitted from inside another would find that one's options in the environment. */
static void forget_outer_job(void)
{
	static const char *const ours[] = {
		"SLURM_SPANK__SLURM_SPANK_OPTION_checkpoint_pool_",
		"_SLURM_SPANK_OPTION_checkpoint_pool_",
		"SLURM_SPANK_CHECKPOINT_",
	};
	char *mounts = getenv(CONTAINER_LIST), *mount = mounts ? strstr(mounts, CONTAINER_MOUNT) : NULL;

	for (size_t each = 0; each < COUNT(ours); each++) {
		char **entry = environ;

		while (entry && *entry) {
			if (strncmp(*entry, ours[each], strlen(ours[each])) == 0)
				for (char **later = entry; (later[0] = later[1]); later++)
					;
			else
				entry++;
		}
	}
	if (!getenv(INSIDE_JOB))
		return;
	if (mount && strcmp(mounts, CONTAINER_MOUNT) == 0)
		unsetenv(CONTAINER_LIST);
	else if (mount && mount > mounts && strcmp(mount, CONTAINER_MOUNT) == 0)
		mount[-1] = '\0';
	unsetenv("CHECKPOINT_DIR");
	unsetenv("CHECKPOINT_RESTORED");
	unsetenv("CHECKPOINT_PEERS");
	unsetenv("APPTAINERENV_CHECKPOINT_PEERS");
	unsetenv("APPTAINERENV_CHECKPOINT_DIR");
	unsetenv("APPTAINERENV_CHECKPOINT_RESTORED");
	unsetenv(INSIDE_JOB);
}

static bool send_text(int fd, const char *text)
{
	size_t length = strlen(text) + 1;

	return send(fd, text, length, MSG_NOSIGNAL) == (ssize_t)length;
}

/* Sends "1", then each name and value, all ending in NUL. The reply is '+' or '-', and a message. */
static void ask_agent(void)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = RUN "/submit.sock"};
	struct timeval limit = {.tv_sec = 20};
	char reply[16384] = "";
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	bool sent = fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) &&
		    !setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) &&
		    !connect(fd, (struct sockaddr *)&address, sizeof(address)) && send_text(fd, "1");

	for (size_t i = 0; sent && i < COUNT(options); i++)
		if (values[i])
			sent = send_text(fd, options[i].name + strlen(PREFIX)) && send_text(fd, values[i]);
	/* A refusal can come before the request's end. An agent that is silent has had its time already. */
	if (!sent)
		fcntl(fd, F_SETFL, O_NONBLOCK);
	else
		shutdown(fd, SHUT_WR);
	read_all(fd, reply, sizeof(reply));
	if (fd >= 0)
		close(fd);

	if (reply[0] == '-')
		refuse(reply + 1);
	if (reply[0] == '+')
		dprintf(STDERR_FILENO, "%s", reply + 1);
	else if (!values[0])
		refuse("the --checkpoint-* options need a pool: add --checkpoint-pool=NAME");
	else
		dprintf(STDERR_FILENO, "checkpoint-pool: sckpt-agent does not answer on this host, "
				       "so the options will be checked when the job starts\n");
}

/* The hooks get these as SPANK_CHECKPOINT_POOL and so on, in every run of the job. */
static void pass_on(spank_t spank)
{
	char name[64], token[32];
	unsigned long long drawn;

	for (size_t i = 0; i < COUNT(options); i++) {
		if (!values[i])
			continue;
		snprintf(name, sizeof(name), "%s", options[i].name);
		for (char *c = name; *c; c++)
			*c = (char)(*c == '-' ? '_' : *c - 'a' + 'A');
		if (spank_job_control_setenv(spank, name, values[i], 1))
			refuse("Slurm did not take the options");
	}
	if (getrandom(&drawn, sizeof(drawn), 0) != sizeof(drawn))
		refuse("cannot draw a random number");
	snprintf(token, sizeof(token), "%016llx", drawn);
	if (spank_job_control_setenv(spank, "CHECKPOINT_TOKEN", token, 1))
		refuse("Slurm did not take the options");
}

/* On the node. The agent leaves files for each job, so that tasks can start while it restarts. */

static void job_file(spank_t spank, const char *name, char path[PATH_MAX])
{
	uint32_t job = 0;

	spank_get_item(spank, S_JOB_ID, &job);
	snprintf(path, PATH_MAX, RUN "/jobs/%u/%s", job, name);
}

static size_t read_job_file(spank_t spank, const char *name, char *buffer, size_t size)
{
	char path[PATH_MAX];
	size_t length = 0;
	int fd;

	job_file(spank, name, path);
	if ((fd = open(path, O_RDONLY | O_CLOEXEC)) >= 0) {
		length = read_all(fd, buffer, size);
		close(fd);
	}
	return length;
}

static void refuse_if_told(spank_t spank)
{
	char why[2048];

	if (read_job_file(spank, "refused", why, sizeof(why)))
		refuse(why);
}

static bool is_mounted(const char *path)
{
	struct stat directory, beside;

	return !stat(path, &directory) && !stat(RUN, &beside) && directory.st_dev != beside.st_dev;
}

static void show_to_containers(spank_t spank)
{
	char mounts[8192] = "";
	size_t length;
	spank_err_t found = spank_getenv(spank, CONTAINER_LIST, mounts, sizeof(mounts) - 128);

	if (found == ESPANK_NOSPACE || strstr(mounts, CONTAINER_MOUNT))
		return;
	length = strlen(mounts);
	snprintf(mounts + length, sizeof(mounts) - length, "%s" CONTAINER_MOUNT, length ? "\n" : "");
	spank_setenv(spank, CONTAINER_LIST, mounts, 1);
}

static void run_application_check(spank_t spank)
{
	char path[PATH_MAX], **job_environment;
	int status;
	pid_t child;

	job_file(spank, "verify", path);
	if (access(path, F_OK))
		return;
	if (spank_get_item(spank, S_JOB_ENV, &job_environment) || (child = fork()) < 0)
		refuse("cannot start --checkpoint-verify");
	if (child == 0) {
		execle(LIBRARY "/hooks/verify", "verify", (char *)NULL, job_environment);
		refuse("cannot start " LIBRARY "/hooks/verify");
	}
	while (waitpid(child, &status, 0) < 0)
		if (errno != EINTR)
			refuse("lost track of --checkpoint-verify");
	refuse_if_told(spank);
	if (status)
		_exit(1);
}

/* True for one step of each run: the batch script, or else the first that srun starts. Needs root. */
static bool is_first_step(spank_t spank)
{
	char path[PATH_MAX];
	uint32_t step = 0;

	spank_get_item(spank, S_JOB_STEPID, &step);
	job_file(spank, "greeted", path);
	return step != SLURM_EXTERN_CONT && mkdir(path, 0700) == 0;
}

/* Slurm's entry points */

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
	spank_context_t context = spank_context();

	(void)argc, (void)argv;
	step_of_job = context == S_CTX_LOCAL && (getenv("SLURM_JOB_ID") || getenv("SLURM_JOBID"));
	if (context == S_CTX_ALLOCATOR || (context == S_CTX_LOCAL && !step_of_job))
		forget_outer_job();
	for (size_t i = 0; i < COUNT(options); i++) {
		options[i].has_arg = 1;
		options[i].val = (int)i;
		options[i].cb = remember;
		spank_option_register(spank, &options[i]);
	}
	return 0;
}

int slurm_spank_init_post_opt(spank_t spank, int argc, char **argv)
{
	bool any = false;

	(void)argc, (void)argv;
	for (size_t i = 0; i < COUNT(options); i++)
		any |= values[i] != NULL;
	if (spank_remote(spank)) {
		first_step = is_first_step(spank);
	} else if (any && !step_of_job) {
		ask_agent();
		pass_on(spank);
	}
	return 0;
}

/* This is the only place on a node where a refusal does not drain it. */
int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
	char text[8192];
	size_t length;
	uint32_t task = 0;

	(void)argc, (void)argv;
	refuse_if_told(spank);
	length = read_job_file(spank, "environment", text, sizeof(text));
	if (!length && !values[0] && spank_getenv(spank, "SLURM_SPANK_CHECKPOINT_TOKEN", text, 64))
		return 0;
	if (!length)
		refuse("this job has no checkpoint volume on this node. --checkpoint-pool must be given when the "
		       "job is submitted. If it was, ask an administrator to check the hooks and sckpt-agent");

	if (text[length - 1] || length == sizeof(text) - 1)
		refuse("the agent's file for this job is damaged: ask an administrator to check sckpt-agent");

	/* Names and values alternate, each ending in NUL. */
	for (char *name = text, *value; name < text + length; name = value + strlen(value) + 1) {
		value = name + strlen(name) + 1;
		if (value >= text + length)
			break;
		if (strcmp(name, "CHECKPOINT_DIR") == 0 && !is_mounted(value))
			refuse("the job's checkpoint volume is not mounted where its tasks run");
		spank_setenv(spank, name, value, 1);
	}
	show_to_containers(spank);
	spank_get_item(spank, S_TASK_GLOBAL_ID, &task);
	if (first_step && task == 0 && read_job_file(spank, "greeting", text, sizeof(text)))
		dprintf(STDERR_FILENO, "%s", text);
	run_application_check(spank);
	return 0;
}

/* Tells the agent how the job's last task ended, which Epilog is not told in every release. */
int slurm_spank_task_exit(spank_t spank, int argc, char **argv)
{
	char path[PATH_MAX];
	int fd, status;

	(void)argc, (void)argv;
	job_file(spank, "status", path);
	if (!spank_get_item(spank, S_TASK_EXIT_STATUS, &status) &&
	    (fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)) >= 0) {
		dprintf(fd, "%d", status);
		close(fd);
	}
	return 0;
}
