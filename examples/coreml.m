/*
 * Core ML's compile and prediction calls, inside memtally's spans. Build it with ARC, and link
 * libmemtally. docs/platforms.md says how far this has been checked.
 */
#import <CoreML/CoreML.h>
#include <fcntl.h>
#include <memtally.h>
#include <unistd.h>

/* Call once at launch. If the last run was killed, an event then says in which model. */
void StartObserving(NSString *folder, NSString *release)
{
    struct memtally_options options = {sizeof options, folder.fileSystemRepresentation};
    memtally_start(&options);
    memtally_configure("release", release.UTF8String, NULL, 0);
    memtally_previous_run(NULL);
}

/* Call off the inference thread, and upload the file with the app's other analytics. */
void SaveEvents(NSString *path)
{
    int descriptor = open(path.fileSystemRepresentation, O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (descriptor >= 0) {
        memtally_write_events(descriptor);
        close(descriptor);
    }
}

static void EndSpan(int64_t span, id result, NSError *failure, NSError **error)
{
    if (result) {
        memtally_span_end(span, NULL);
        return;
    }
    memtally_span_fail(span, failure.domain.UTF8String, failure.localizedDescription.UTF8String,
                       NULL);
    if (error) {
        *error = failure;
    }
}

@interface ObservedModel : NSObject
- (instancetype)initWithURL:(NSURL *)url error:(NSError **)error;
- (id<MLFeatureProvider>)predict:(id<MLFeatureProvider>)input error:(NSError **)error;
@end

@implementation ObservedModel {
    MLModel *_model;
    memtally_model *_load;
}

- (instancetype)initWithURL:(NSURL *)url error:(NSError **)error
{
    if (!(self = [super init])) {
        return nil;
    }
    memtally_model_open(url.lastPathComponent.stringByDeletingPathExtension.UTF8String, &_load);
    NSError *failure = nil;
    int64_t span = memtally_compile_begin(_load);
    NSURL *compiled = [MLModel compileModelAtURL:url error:&failure];
    _model = compiled ? [MLModel modelWithContentsOfURL:compiled error:&failure] : nil;
    EndSpan(span, _model, failure, error);
    return _model ? self : nil;
}

- (id<MLFeatureProvider>)predict:(id<MLFeatureProvider>)input error:(NSError **)error
{
    NSError *failure = nil;
    int64_t span = memtally_execute_begin(_load);
    id<MLFeatureProvider> output = [_model predictionFromFeatures:input error:&failure];
    EndSpan(span, output, failure, error);
    return output;
}

- (void)dealloc
{
    memtally_model_close(_load);
}

@end
