/* An alias is an empty library with one of NVIDIA's SONAMEs and a dependency on the driver. setup.py builds several.
 *
 * Once it is preloaded, dlopen("libcuda.so.1") finds it among the loaded libraries without searching any path, and
 * dlsym on that handle goes on to the driver. A program that opens NVIDIA's library by its full path gets the real one.
 */

typedef int a_translation_unit_may_not_be_empty;
