/*
 * Preloaded into an unmodified application, this stops it at exact points, so that no test has to win a race.
 *
 * $STALLS/plan.RUN lists the stops of that run of the job, in order, one "KIND GLOB" on each line:
 *   print  before it writes matching text to its standard output
 *   open   before it opens a matching path with fopen
 *   write  partway through writing a matching path
 * At stop N it writes "PID $CHECKPOINT_DIR" to $STALLS/at.RUN.N, and sleeps until SIGURG or a signal that it handles.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>

#define MOST_STOPS 8
#define PART 512
#define REAL(name) ({ static __typeof__(name) *real; real ? real : (real = dlsym(RTLD_NEXT, #name)); })

static struct {
	char kind[8], glob[128];
} stops[MOST_STOPS + 1];
static int next;
static const char *folder, *run;

__attribute__((constructor)) static void read_plan(void)
{
	const char *program = program_invocation_short_name;
	char path[PATH_MAX];
	FILE *plan;

	folder = getenv("STALLS");
	run = getenv("SLURM_RESTART_COUNT") ?: "0";
	if (!folder || !getenv("CHECKPOINT_DIR") || (strcmp(program, "python") && strcmp(program, "gmx")))
		return;
	snprintf(path, sizeof(path), "%s/plan.%s", folder, run);
	if (!(plan = REAL(fopen)(path, "r")))
		return;
	for (int i = 0; i < MOST_STOPS && fscanf(plan, "%7s %127[^\n]", stops[i].kind, stops[i].glob) == 2; i++)
		;
	fclose(plan);
}

static void wake(int number)
{
	(void)number;
}

static void stall(void)
{
	struct sigaction waking = {.sa_handler = wake};
	sigset_t all, before;
	char path[PATH_MAX];
	int fd;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	sigaction(SIGURG, &waking, NULL);
	snprintf(path, sizeof(path), "%s/at.%s.%d", folder, run, next++);
	if ((fd = open(path, O_WRONLY | O_CREAT, 0644)) < 0)
		abort();
	dprintf(fd, "%d %s\n", getpid(), getenv("CHECKPOINT_DIR"));
	close(fd);
	sigsuspend(&before);
	sigprocmask(SIG_SETMASK, &before, NULL);
}

static bool expects(const char *kind)
{
	return strcmp(stops[next].kind, kind) == 0;
}

static bool matches(const char *text)
{
	return fnmatch(stops[next].glob, text, 0) == 0;
}

static bool is_to_be_torn(int fd)
{
	char link[32], path[PATH_MAX] = "";

	if (!expects("write"))
		return false;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	return readlink(link, path, sizeof(path) - 1) > 0 && matches(path);
}

static size_t part_of(size_t size)
{
	return size / 2 < PART ? size / 2 : PART;
}

static ssize_t stall_after(ssize_t written)
{
	stall();
	return written;
}

ssize_t write(int fd, const void *data, size_t size)
{
	if (fd == STDOUT_FILENO && expects("print") && matches(strndupa(data, size < 100 ? size : 100)))
		stall();
	else if (size > 1 && is_to_be_torn(fd))
		return stall_after(REAL(write)(fd, data, part_of(size)));
	return REAL(write)(fd, data, size);
}

/* C++ streams, and so torch.save. */
ssize_t writev(int fd, const struct iovec *pieces, int count)
{
	for (int i = 0; i < count && is_to_be_torn(fd); i++)
		if (pieces[i].iov_len)
			return write(fd, pieces[i].iov_base, pieces[i].iov_len);
	return REAL(writev)(fd, pieces, count);
}

/* shutil.move from another file system, and so Lightning. */
ssize_t sendfile64(int to, int from, off64_t *offset, size_t size)
{
	if (is_to_be_torn(to))
		return stall_after(REAL(sendfile64)(to, from, offset, part_of(size)));
	return REAL(sendfile64)(to, from, offset, size);
}

/* GROMACS. The C library's own calls of write cannot be intercepted. */
size_t fwrite(const void *data, size_t size, size_t count, FILE *file)
{
	if (expects("write") && is_to_be_torn(fileno(file)) && ftell(file) >= PART) {
		fflush(file);
		stall();
	}
	return REAL(fwrite)(data, size, count, file);
}

FILE *fopen(const char *path, const char *mode)
{
	if (expects("open") && matches(path))
		stall();
	return REAL(fopen)(path, mode);
}
